"""Ways to propose a minimum. None has the last word: the certificate in `checks` decides."""
