"""The `jaxml` command."""
