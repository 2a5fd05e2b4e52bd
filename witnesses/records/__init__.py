"""The typed records of an archive: its subject, and one file for each group of claims."""
