"""The rows of a table, and the one operation on them: reduce a function over their blocks."""
