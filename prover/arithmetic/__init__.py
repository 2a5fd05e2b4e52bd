"""Balls, exact products and verified norms. Knows no model."""
