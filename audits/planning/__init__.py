"""Choices and estimates. A fault here can make an audit slow, or make it reject, but cannot make it pass.

The checks hold for every precision, order and guess that they get from here. `points`, `curves` and
`forecasts` each plan one group of claims.
"""
