"""What the provers need of a map, and the two kinds that come with them."""
