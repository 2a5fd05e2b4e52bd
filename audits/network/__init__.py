"""The map of docs/map.md, evaluated on balls."""
