"""Typed values of a JSON config."""

import math
from collections.abc import Mapping
from typing import Any

from gmpy2 import mpq

from audits.outcomes.failures import require

Only = Mapping[str, tuple[Any, ...]]  # options that may be absent or have one of these values


class Config(dict[str, Any]):
    def check(self, only: Only) -> None:
        for key in sorted(only.keys() & self.keys()):
            require(self[key] in only[key], f"{key} = {self[key]!r:.200} is not supported")

    def has(self, key: str) -> bool:
        return self.get(key) is not None

    def count(self, key: str, default: int = 0) -> int:
        value = self[key] if self.has(key) else default
        require(type(value) is int and 0 < value < 2**31, f"{key} is not a positive integer")
        return value

    def real(self, key: str, default: float = math.nan) -> mpq:
        """A number, read as the nearest binary64."""
        value = self.get(key, default)
        require(type(value) in (int, float) and abs(value) < 1e300, f"{key} is not a number")
        return mpq(float(value))

    def positive(self, key: str, default: float = math.nan) -> mpq:
        require((value := self.real(key, default)) > 0, f"{key} is not a positive number")
        return value

    def flag(self, key: str) -> bool:
        """False unless it is given."""
        value = self.get(key, False)
        require(type(value) is bool, f"{key} is neither true nor false")
        return value

    def item(self, key: str, index: int) -> Any:
        items = self.get(key)
        require(isinstance(items, list) and index < len(items), f"{key} has no entry {index}")
        return self[key][index]

    def merged(self, other: Any, aliases: Mapping[str, str]) -> "Config":
        """With the options of another table, under their own names. No option may get two values."""
        require(isinstance(other, dict), f"{other!r:.200} is not a table of options")
        merged = Config(self)
        for spelling, value in other.items():
            key = aliases.get(spelling, spelling)
            require(key not in merged or merged[key] == value, f"there are two values of {key}")
            merged[key] = value
        return merged
