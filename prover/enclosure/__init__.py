"""From a network and a point to rigorous values and local models."""
