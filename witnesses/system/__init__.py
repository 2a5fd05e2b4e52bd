"""Files, memory, processes and clusters."""
