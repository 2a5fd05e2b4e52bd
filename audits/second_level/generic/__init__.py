"""The second level of generic flips, folds and cusps."""
