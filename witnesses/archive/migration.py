"""Reads a manifest of format version 1 as one of version 2 that says the same."""

from typing import Any

import msgspec

from witnesses.numbers import Dyadic


def from_version_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Fill in the fields that version 1 lacks. The result is validated like any other manifest."""
    subject = manifest.get("subject")
    if isinstance(subject, dict) and subject.get("kind") == "language-model":
        _add(subject, rules=1, library=None)
    claim = _record(manifest.get("claim"))
    if claim.get("kind") == "fate":
        _add(claim, tube=None)
    orbits = claim.get("orbits")
    for orbit in orbits if isinstance(orbits, list) else [claim.get("orbit")]:
        if (stability := _record(_record(orbit).get("stability"))).get("kind") == "attracting":
            radii = stability.get("radii")  # one size served all phases
            size = msgspec.convert(stability.pop("size", None), Dyadic)
            sizes = [[size.mantissa, size.exponent]] * (len(radii) if isinstance(radii, list) else 1)
            _add(stability, sizes=sizes, tube=None)
    return manifest | {"version": 2}


def _record(item: object) -> dict[str, Any]:
    return item if isinstance(item, dict) else {}


def _add(record: dict[str, Any], **fields: object) -> None:
    if known := record.keys() & fields.keys():
        raise ValueError(f"version 1 has no field `{min(known)}`")
    record.update(fields)
