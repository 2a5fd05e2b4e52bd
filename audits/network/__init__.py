"""The map of docs/map.md: its layers as records, one forward pass over them, and its values."""
