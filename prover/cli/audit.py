"""`audit` and `basin`: the one place where the command line meets the auditor."""

from audits.cli import audit, basin

__all__ = ["audit", "basin"]
