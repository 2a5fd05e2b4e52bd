"""The `orbitproof` command."""
