"""Finds, hashes and reads the files of a checkpoint and of an adapter."""
