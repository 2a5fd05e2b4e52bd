"""A network and a curve of states and parameters -> a curve model."""
