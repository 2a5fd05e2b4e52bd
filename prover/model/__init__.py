"""Checkpoints, prompts and problem files, read as exact constants."""
