"""The one reader of users' vectors and points. It rounds nothing, and raises ValueError with the cause."""

import csv
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

MAX_NUMBERS = 2**23
MAX_POINTS = 100_000
MAX_TEXT = 2**26  # characters
MAX_DIGITS = 2**27  # of all numbers in a text, with their exponents written out

BINARY = (".npy", ".npz", ".safetensors")
NAMED = re.compile(r"(.*\.(?:npz|safetensors)):(.*)", re.IGNORECASE | re.DOTALL)
LISTED = 12  # names of arrays in a message
NOT_NPY = ValueError, TypeError, EOFError, TokenError, SyntaxError, OverflowError
NUMBER = re.compile(r"[-+]?(\d+/\d*[1-9]\d*|(\d+(\.\d*)?|\.\d+)([eE](?P<exponent>[-+]?\d{1,4}))?)")
COMMENT = re.compile(r"(^|\s)#(\s.*|$)")  # not #DIV/0! or #N/A, which are a spreadsheet's failed cells


def is_binary(name: str | os.PathLike[str]) -> bool:
    """Whether `read_floats` reads what has this name."""
    return _split(Path(name))[0].suffix.lower() in BINARY


def read_floats(path: Path) -> np.ndarray:
    """The finite floats of a .npy, .npz or .safetensors file, as float64.

    FILE:NAME is the array of that name, in a file that holds several.
    """
    if not is_binary(path):
        raise ValueError("expected a .npy, .npz or .safetensors file")
    path, name = _split(path)
    if path.exists() and not path.is_file():
        raise ValueError("is not a regular file")
    suffix = path.suffix.lower()
    stored = _npy(path) if suffix == ".npy" else (_npz if suffix == ".npz" else _tensor)(path, name)
    if stored.dtype.kind != "f" and suffix != ".safetensors":
        raise ValueError(f"holds {stored.dtype}, not floats")
    _check_size(stored.size)
    with np.errstate(all="ignore"):
        if not np.isfinite(stored).all():
            raise ValueError("holds NaN or infinity")
        array = np.array(stored, np.float64, order="C")
    if not (array == stored).all():
        raise ValueError(f"holds {stored.dtype} numbers that float64 cannot represent exactly")
    return array


def read_points(given: Any, dimension: int, window: int = 1) -> np.ndarray:
    """Rows of `dimension` numbers, from the path of a file or from numbers in memory.

    The result holds finite floats, or else Fractions. Axes of length 1 are dropped, and a state may also
    be given as `window` positions. A file that `read_floats` does not read is text.
    """
    if not isinstance(given, str | os.PathLike):
        return _rows(_numbers(given), dimension, window)
    path = Path(given)
    try:
        array = read_floats(path) if is_binary(path) else _text(path, dimension)
        return _rows(array, dimension, window)
    except (OSError, ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _check_size(count: int) -> None:
    if count > MAX_NUMBERS:
        raise ValueError(f"holds {count} numbers; the limit is {MAX_NUMBERS}")


def _check_count(count: int) -> None:
    if not 0 < count <= MAX_POINTS:
        raise ValueError(f"holds {count} points; it must be from 1 to {MAX_POINTS}")


def _split(path: Path) -> tuple[Path, str | None]:
    """The file, and the name of an array in it if one is given."""
    named = None if os.path.lexists(path) else NAMED.fullmatch(path.as_posix())
    return (Path(named[1]), named[2]) if named else (path, None)


def _chosen(names: list[str], name: str | None, path: Path) -> str:
    """The array that is asked for, or else the only one."""
    if names.count(chosen := names[0] if name is None and len(names) == 1 else name or "") == 1:
        return chosen
    if not names:
        raise ValueError("holds no array")
    listed = ", ".join(repr(known[:40]) for known in sorted(names)[:LISTED]) + ", …" * (len(names) > LISTED)
    if name is None:
        example = f"{path.name}:{min(names)[:40]}"
        raise ValueError(f"holds {len(names)} arrays; name one, as in {example!r}. They are {listed}")
    raise ValueError(f"holds {names.count(name) or 'no'} arrays named {name!r}; it has {listed}")


@contextmanager
def _parsing(suffix: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise ValueError(
            f"is not a readable {suffix} array ({' '.join(str(error).split())[:200]})"
        ) from error


def _npy(path: Path) -> np.ndarray:
    with _parsing(".npy", *NOT_NPY):
        return np.lib.format.open_memmap(path, "r")


def _npz(path: Path, name: str | None) -> np.ndarray:
    unreadable = zipfile.BadZipFile, zlib.error, RuntimeError, MemoryError, *NOT_NPY
    with _parsing(".npz", *unreadable):
        container = zipfile.ZipFile(path)
    with container:
        names = [entry.removesuffix(".npy") for entry in container.namelist() if entry.endswith(".npy")]
        entry = container.getinfo(_chosen(names, name, path) + ".npy")
        _check_bytes(entry.file_size)
        with _parsing(".npz", *unreadable), container.open(entry) as member:
            return np.lib.format.read_array(member, allow_pickle=False)


def _check_bytes(count: int) -> None:
    if count > 8 * MAX_NUMBERS + 2**20:
        raise ValueError(f"is too large for the limit of {MAX_NUMBERS} numbers")


def _tensor(path: Path, name: str | None) -> np.ndarray:
    import ml_dtypes
    import safetensors

    _check_bytes(path.stat().st_size)
    try:
        tensors = dict(safetensors.deserialize(path.read_bytes()))
    except safetensors.SafetensorError as error:
        raise ValueError(f"is truncated or not in safetensors format ({error})") from error
    tensor = tensors[_chosen(list(tensors), name, path)]
    floats = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32, "F64": np.float64}
    if tensor["dtype"] not in floats:
        raise ValueError(f"holds {tensor['dtype']}, not one of {', '.join(floats)}")
    return np.frombuffer(tensor["data"], floats[tensor["dtype"]]).reshape(tensor["shape"])


def _text(path: Path, dimension: int) -> np.ndarray:
    """One point on each line, as decimals or fractions between semicolons, tabs, commas or spaces."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT + 1)
    except UnicodeError as error:
        raise ValueError(
            "is not UTF-8 text, and its name does not end in .npy, .npz or .safetensors"
        ) from error
    if len(text) > MAX_TEXT:
        raise ValueError(f"has more than {MAX_TEXT} characters")
    if text.count("\n") > 4 * MAX_POINTS:
        raise ValueError(f"has too many lines for the limit of {MAX_POINTS} points")
    lines = (COMMENT.sub("", line).rstrip(" \t,;") for line in text.replace("−", "-").split("\n"))
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    _check_count(len(filled))
    _check_size(len(filled) * dimension)
    rows, digits = [], 0
    for number, line in filled:
        separator = next((mark for mark in ";,\t" if mark in line), None)
        cells = (
            next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if separator
            else line.split()
        )
        for cell in cells[: dimension + 1]:
            if not (match := NUMBER.fullmatch(cell.strip())):
                raise ValueError(f"line {number}: {cell[:40]!r} is not a number such as 0.1, -3/7 or 1e-40")
            digits += len(cell) + abs(int(match["exponent"] or 0))
        if len(cells) != dimension:
            raise ValueError(f"line {number} has {len(cells)} numbers, but a state has {dimension}")
        if digits > MAX_DIGITS:
            raise ValueError(f"its numbers have more than {MAX_DIGITS} digits")
        rows.append(list(map(Fraction, cells)))
    return np.array(rows, object)


def _numbers(given: Any) -> np.ndarray:
    try:
        array = np.asarray(given) if hasattr(given, "__array__") else np.array(list(given), object)
        if array.size > MAX_NUMBERS:
            return array  # which `_rows` refuses
        if array.dtype.kind == "f" and array.itemsize <= 8 and np.isfinite(array).all():
            return array.astype(float)
        return np.asarray(np.frompyfunc(_exact, 1, 1)(array), object)
    except (ValueError, TypeError, OverflowError, AttributeError) as error:
        raise ValueError("expected rows of equal length, made of finite real numbers") from error


def _exact(number: Any) -> Fraction:
    plain = number.item() if hasattr(number, "item") else number
    return Fraction(*map(int, plain.as_integer_ratio()))


def _rows(array: np.ndarray, dimension: int, window: int) -> np.ndarray:
    _check_size(array.size)
    axes = [length for length in array.shape if length != 1]
    states = ([n for n in shape if n != 1] for shape in ([dimension], [window, dimension // window]))
    vague = dimension == 1 and array.shape[-1:] > (1,)  # a longer point, or many?
    if vague or not any(state in (axes, axes[1:]) for state in states):
        raise ValueError(f"expected rows of {dimension} numbers, not shape {array.shape}")
    _check_count(array.size // dimension)
    return array.reshape(-1, dimension)
