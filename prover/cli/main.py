"""The command tree. Commands register on import, and import what is slow only when they run."""

from audits.cli import audit, basin
from prover.cli import cache, dynamics, edits, forecasts, intervals, numerics, replay, show, steer  # noqa: F401
from prover.cli.groups import main

main.add_command(audit)
main.add_command(basin)
