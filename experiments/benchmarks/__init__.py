"""The jobs that benchmark.py times, and the ways in which it times them."""
