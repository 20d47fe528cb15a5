"""The ways to one fit's minimum. Each pairs a solver with the certificate; `minima` chooses."""
