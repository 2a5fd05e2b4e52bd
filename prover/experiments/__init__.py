"""Numerical experiments on what rounding does to a run, and on the loops of greedy decoding."""
