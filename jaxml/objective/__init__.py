"""J: a model, rows, a penalty, and the coordinates that they are written in."""
