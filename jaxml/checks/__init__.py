"""What stands between a solver's proposal and a result."""
