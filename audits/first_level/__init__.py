"""The first level, "consistent": a claim follows from its saved bounds. One file for each group of claims."""
