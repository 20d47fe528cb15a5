"""A gradient against finite differences and a hand formula."""
