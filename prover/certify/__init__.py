"""The provers: each takes a problem through search, local models and a theorem to an archive."""
