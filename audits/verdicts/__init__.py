"""From an archive's file to its verdict."""
