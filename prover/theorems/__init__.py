"""From local models to verdicts. Knows no transformer."""
