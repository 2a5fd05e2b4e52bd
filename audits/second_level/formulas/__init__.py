"""The second level for a map that the archive defines by a formula."""
