"""Adapters that are meant to damp a certified loop, and the proofs of what they do to it."""
