"""Curve models, rebuilt from the network by Lemmas 19 to 24."""
