"""Config files, read as the library that wrote them reads them."""

import json
from typing import Annotated, Any, ClassVar, Self

import msgspec

from prover.files.reading import in_words
from prover.runtime.errors import BadInput

Size = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
Positive = Annotated[float, msgspec.Meta(gt=0, lt=1e300)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
Finite = Annotated[float, msgspec.Meta(gt=-1e300, lt=1e300)]


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """The fields are the options that are implemented, with the library's defaults.

    Every other option by which the library could change the map is in `fixed`, so any further key is ignored.
    tests/model/test_known_options.py checks that against the keys that the installed library reads.
    """

    fixed: ClassVar[dict[str, tuple[object, ...]]] = {}  # options that are supported at these values only
    aliases: ClassVar[dict[str, str]] = {}  # other spellings of fields

    @classmethod
    def parse(cls, table: dict[str, Any]) -> Self:
        merged: dict[str, Any] = {}
        for spelling, value in table.items():
            if spelling in cls.fixed and value not in cls.fixed[spelling]:
                raise BadInput(f"the option `{spelling}` = {json.dumps(value)[:80]} is not supported")
            key = cls.aliases.get(spelling, spelling)
            if key in merged and merged[key] != value:
                raise BadInput(f"the values {merged[key]} and {value} of `{key}` conflict")
            merged[key] = value
        try:
            return msgspec.convert({k: v for k, v in merged.items() if k in cls.__struct_fields__}, cls)
        except msgspec.ValidationError as error:
            raise BadInput(in_words(error)) from error


def switched_off(keys: str, *values: object) -> dict[str, tuple[object, ...]]:
    """Entries of `fixed` for options that must be null, or one of the further `values`."""
    return dict.fromkeys(keys.split(), (None, *values))
