"""What the tools return, and the saved format. Imports no JAX."""
