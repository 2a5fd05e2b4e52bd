"""Numerical instruments: scans, continuation and Lyapunov spectra. Nothing here is a proof."""
