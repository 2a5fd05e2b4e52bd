"""Enclosures made of integers and rationals. Knows no model and no theorem."""
