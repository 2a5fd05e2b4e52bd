"""Floating-point search for centers. Never trusted."""
