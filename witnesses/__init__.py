"""The archive format of docs/format.md: typed records, reading and writing. No mathematics."""
