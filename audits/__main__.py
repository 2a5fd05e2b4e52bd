"""python -m audits ARCHIVE..."""

from audits.cli import audit
from witnesses.sources.torchless import forgo_torch

if __name__ == "__main__":
    forgo_torch()
    audit(prog_name="python -m audits")
