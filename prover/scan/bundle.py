"""The files of a branch or of a curve, in a folder that may hold others and an earlier result."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from prover.files import outputs
from prover.files.figures import FORMATS, check_format
from prover.files.reading import reading

LOCK = ".orbitproof.lock"


@dataclass(frozen=True)
class Bundle:
    """NAME.csv, each row's centers in the folder NAME, and pictures. The table's header has `columns`."""

    name: str
    columns: bytes
    stems: tuple[str, ...]  # of the pictures
    format: str = "png"

    def drawn_as(self, format: str) -> "Bundle":
        check_format(format)
        return replace(self, format=format)

    def _pictures(self, home: Path) -> list[str]:
        """Those of another format count only beside a table, with which they were made."""
        formats = FORMATS if (home / self.table).exists() else ()
        paths = (home / f"{stem}.{format}" for format in formats for stem in self.stems)
        others = (path.name for path in paths if path.is_file() and outputs.PICTURE.holds(path))
        return [*(f"{stem}.{self.format}" for stem in self.stems), *others]

    @property
    def table(self) -> str:
        return f"{self.name}.csv"

    def centers(self, row: int) -> str:
        return f"{self.name}/{row}.npy"

    def _is_table(self, path: Path) -> bool:
        with open(path, "rb") as file:
            return self.columns in file.read(1024)

    def _sorts(self, home: Path) -> dict[str, outputs.Sort]:
        """The table, the pictures, and those centers that exist."""
        with reading(home / self.name):
            names = [path.name for path in (home / self.name).glob("*")]
            pictures = self._pictures(home)
        return {
            **{f"{self.name}/{name}": outputs.ARRAY for name in names if re.fullmatch(r"\d+\.npy", name)},
            self.table: outputs.Sort(f"the table of a {self.name}", self._is_table),
            **dict.fromkeys(pictures, outputs.PICTURE),
        }

    def check(self, home: Path, inputs: Iterable[object] = ()) -> None:
        """Refuse unless the files can be written there without touching an input."""
        declared = outputs.Outputs(inputs)
        for folder in home, home / self.name:
            declared.folder(folder)
        if home.exists():
            for name, sort in (self._sorts(home) | {LOCK: outputs.Sort("empty", lambda _: False)}).items():
                declared.file(home / name, sort)

    def _holds_another(self, home: Path, present: list[str], files: Mapping[str, bytes]) -> bool:
        """Whether the folder holds anything of a result but the beginning of this one."""
        if not (names := [name for name in present if Path(name).suffix[1:] not in FORMATS]):
            return bool(present)
        return not all(name in files and files[name].startswith((home / name).read_bytes()) for name in names)

    def fill(self, home: Path, files: Mapping[str, bytes], whole: bool = True) -> None:
        """The files of another result move together into a folder of their own, if this one is `whole`.

        Runs that end at the same time take turns.
        """
        outputs.Outputs().folder(home)
        with reading(f"cannot write to {home}"):
            home.mkdir(parents=True, exist_ok=True)
            lock = FileLock(home / LOCK).acquire()
        with lock:
            self.check(home)
            with reading(f"cannot write to {home}"):
                present = [name for name in self._sorts(home) if (home / name).exists()]
                if self._holds_another(home, present, files):
                    if not whole:
                        return
                    earlier = outputs.beside(home / self.name, "earlier")
                    (earlier / self.name).mkdir(parents=True)
                    for name in present:
                        (home / name).rename(earlier / name)
                    logging.getLogger("orbitproof").warning(
                        f"the earlier {self.name} is kept in {earlier.name}"
                    )
                (home / self.name).mkdir(exist_ok=True)
                # Beside the same table, a picture that differs has been edited, and is kept.
                again = (table := home / self.table).exists() and table.read_bytes() == files[self.table]
            for name, data in files.items():
                edited = again and name.endswith(self.format)
                outputs.write(home / name, outputs.PICTURE if edited else outputs.OWN, data)
