"""Choices and estimates. A poor one makes an audit slow or makes it reject, but cannot make it pass.

The checks hold for every precision, batch, guess, ellipse and radius that the lemmas allow.
`points`, `curves` and `forecasts` each plan one group of claims.
"""
