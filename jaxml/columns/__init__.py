"""From what a user passes to numbers: checks, categories and terms. Imports no JAX."""
