"""Local models, rebuilt from the network by Lemmas 7 to 9."""
