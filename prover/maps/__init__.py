"""What the provers need of a map or a family, and the maps, families and chains that come with them."""
