"""What every job stands on: the ways in which it fails, its workers and its cache."""
