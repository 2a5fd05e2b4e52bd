"""orbitproof."""
