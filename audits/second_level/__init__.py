"""The second level, "verified": what a claim rests on holds for the checkpoint's network."""
