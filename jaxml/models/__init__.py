"""One file for each model. Nothing outside this folder asks which model it has."""
