"""The theorems, derived from saved local models. One file for each kind of claim."""
