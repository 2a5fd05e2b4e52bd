"""The archive as a whole, and its container: a zip file of one manifest and the arrays that it names."""

import hashlib
import io
import json
import math
import os
import re
import zipfile
import zlib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from witnesses.numbers import MAX_WIDTH, Array, Dyadic, Exponent
from witnesses.records.base import Digest, Record, Text
from witnesses.records.cells import Graph
from witnesses.records.claims import Chaos, Fate, LocalModel, Orbits, Shadow
from witnesses.records.decoding import Decode, Growing
from witnesses.records.forecasts import Reach, Tipping
from witnesses.records.generic import Generic
from witnesses.records.intervals import Flip, Fold, Region, Window
from witnesses.records.subjects import Subject
from witnesses.system.atomic import replacing

VERSION: Literal[2] = 2
MANIFEST = "manifest.json"
MAX_BYTES = 2**29  # of the file, of its members unpacked, and of its arrays counted at each use
MAX_MANIFEST_BYTES = 2**24
MAX_MEMBERS = 2**16
# What zipping an unpacked archive again adds: entries for folders, and the notes of file managers.
LITTER = re.compile(r".*/|(.*/)?(__MACOSX/.*|\._[^/]*|\.DS_Store|Thumbs\.db|desktop\.ini)")

Claim = (
    Orbits
    | Fate
    | Shadow
    | Chaos
    | Graph
    | Window
    | Region
    | Flip
    | Fold
    | Generic
    | Tipping
    | Reach
    | Decode
    | Growing
)


class ArchiveError(ValueError):
    """The file is not a well-formed archive."""


class Archive(Record, frozen=True):
    version: Literal[2]
    subject: Subject
    models: Annotated[list[LocalModel], msgspec.Meta(max_length=8192)]
    claim: Claim
    producer: Text


class _Version(msgspec.Struct):
    version: int


class _Reference(Record, frozen=True):
    shape: Annotated[
        list[Annotated[int, msgspec.Meta(ge=0, le=2**24)]], msgspec.Meta(min_length=1, max_length=4)
    ]
    exponent: Exponent
    width: Annotated[int, msgspec.Meta(ge=1, le=MAX_WIDTH)]
    sha256: Digest


def encode(record: object) -> dict[str, bytes]:
    """The members that hold a record: the manifest first, then each distinct array once."""
    arrays: dict[str, bytes] = {}

    def refer(array: Array) -> _Reference:
        digest = array.digest
        arrays[f"arrays/{digest}"] = array.data
        return _Reference(list(array.shape), array.exponent, array.width, digest)

    return {MANIFEST: msgspec.json.encode(record, enc_hook=refer), **arrays}


def decode(members: dict[str, bytes]) -> Archive:
    """The archive that the members hold. Every member must be used."""
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    unused = set(members) - {MANIFEST}
    budget = MAX_BYTES

    def resolve(_: type, fields: Any) -> Array:
        nonlocal budget
        reference = msgspec.convert(fields, _Reference)
        name = f"arrays/{reference.sha256}"
        if digests.get(name) != reference.sha256:
            raise ValueError(f"member {name} is missing or damaged")
        budget -= math.prod(reference.shape) * reference.width
        if budget < 0:
            raise ValueError(f"the arrays exceed {MAX_BYTES} bytes")
        unused.discard(name)
        return Array(reference.shape, reference.exponent, reference.width, members[name])

    if MANIFEST not in members:
        raise ArchiveError(f"{MANIFEST} is missing")
    try:
        archive = msgspec.json.decode(_current(members[MANIFEST]), type=Archive, dec_hook=resolve)
    except (ValueError, RecursionError) as error:
        raise ArchiveError(f"{MANIFEST}: {error}") from error
    if unused:
        raise ArchiveError(f"member {min(unused)!r} is not part of the archive")
    return archive


def _current(manifest: bytes) -> bytes:
    """The manifest, as the present version of the format spells it."""
    version = msgspec.json.decode(manifest, type=_Version).version
    if not 1 <= version <= VERSION:
        raise ValueError(f"format version {version} is unknown; this release reads versions 1 to {VERSION}")
    table = json.loads(manifest, object_pairs_hook=_without_repeated_keys)
    return json.dumps(from_version_1(table)).encode() if version == 1 else manifest


def _without_repeated_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError("an object repeats a key")
    return table


def read(path: str | os.PathLike[str]) -> Archive:
    """Read and validate an archive. Raises OSError if the file cannot be opened, else ArchiveError."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise ArchiveError(f"the file exceeds {MAX_BYTES} bytes")
        try:
            with zipfile.ZipFile(file) as container:
                members = _unpack(container)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
            raise ArchiveError(f"not a readable archive: {error}") from error
    return decode(members)


def _unpack(container: zipfile.ZipFile) -> dict[str, bytes]:
    entries = container.infolist()
    if len(entries) > MAX_MEMBERS or sum(entry.file_size for entry in entries) > MAX_BYTES:
        raise ValueError(f"it holds more than {MAX_MEMBERS} members or {MAX_BYTES} bytes")
    named = [(entry.filename.replace("\\", "/"), entry) for entry in entries]
    named = [(path, entry) for path, entry in named if not LITTER.fullmatch(path)]
    roots = [path.removesuffix(MANIFEST) for path, _ in named if path.rpartition("/")[2] == MANIFEST]
    root = min(roots, key=len, default="")  # not empty if the folder itself was zipped
    members = {}
    for path, entry in named:
        name = path.removeprefix(root)
        if name in members:
            raise ValueError(f"member {entry.filename!r} occurs twice")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"member {entry.filename!r} is neither stored nor deflated")
        if name == MANIFEST and entry.file_size > MAX_MANIFEST_BYTES:
            raise ValueError(f"{MANIFEST} exceeds {MAX_MANIFEST_BYTES} bytes")
        with container.open(entry) as member:
            members[name] = member.read(entry.file_size)
    return members


def packed(archive: Archive) -> bytes:
    """The file of an archive, which `read` accepts."""
    members = encode(archive)
    decode(members)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as container:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            container.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def write(archive: Archive, path: str | os.PathLike[str]) -> None:
    """Replace `path` only once all of the archive is on disk."""
    with replacing(Path(path)) as file:
        file.write(packed(archive))


def from_version_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """The same in version 2, with the fields that version 1 lacks. It is validated like any manifest."""
    subject = manifest.get("subject")
    if isinstance(subject, dict) and subject.get("kind") == "language-model":
        _add(subject, rules=1, library=None)
    claim = _record(manifest.get("claim"))
    if claim.get("kind") == "fate":
        _add(claim, tube=None, legs=[], shortest=None)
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
