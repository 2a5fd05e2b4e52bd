"""All that the theorems know about a map: local, set and curve models."""
