"""The files of a branch in a folder, which may hold other files and an earlier branch."""

import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from prover.files import outputs
from prover.files.reading import reading

TABLE, CENTERS, DIAGRAM, MULTIPLIERS = "branch.csv", "branch", "branch.png", "branch-multipliers.png"


def _is_table(path: Path) -> bool:
    with open(path, "rb") as file:
        return b",period,numerical_event," in file.read(256)


SORTS = {
    TABLE: outputs.Sort("the table of a branch", _is_table),
    DIAGRAM: outputs.PICTURE,
    MULTIPLIERS: outputs.PICTURE,
}


def _centers(home: Path) -> list[str]:
    with reading(home / CENTERS):
        return [
            f"{CENTERS}/{path.name}"
            for path in (home / CENTERS).glob("*")
            if re.fullmatch(r"\d+\.npy", path.name)
        ]


def check(home: Path, inputs: Iterable[object] = ()) -> None:
    """Refuse unless a branch can be written there without touching an input."""
    declared = outputs.Outputs(inputs)
    for folder in home, home / CENTERS:
        declared.folder(folder)
    if home.exists():
        for name, sort in (SORTS | dict.fromkeys(_centers(home), outputs.ARRAY)).items():
            declared.file(home / name, sort)


def holds_another(home: Path, files: Mapping[str, bytes]) -> bool:
    """Whether the folder holds anything of a branch but the beginning of this one."""
    with reading(home):
        names = [*_centers(home), *[TABLE] * (home / TABLE).exists()]
        if not names:
            return any((home / name).exists() for name in SORTS)
        return not all(name in files and files[name].startswith((home / name).read_bytes()) for name in names)


def fill(home: Path, files: Mapping[str, bytes]) -> None:
    check(home)
    with reading(f"cannot write to {home}"):
        if holds_another(home, files):
            earlier = outputs.beside(home / CENTERS, "earlier")
            (earlier / CENTERS).mkdir(parents=True)
            for name in *_centers(home), *(name for name in SORTS if (home / name).exists()):
                (home / name).rename(earlier / name)
            logging.getLogger("orbitproof").warning(f"the earlier branch is kept in {earlier.name}")
        (home / CENTERS).mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        outputs.write(home / name, outputs.OWN, data)
