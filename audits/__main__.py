"""python -m audits ARCHIVE..."""

from audits.cli import audit

if __name__ == "__main__":
    audit(prog_name="python -m audits")
