"""Config files, read so that no option that could change the map is overlooked."""

import json
from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Self

import msgspec

from prover.errors import BadInput
from prover.model.reading import in_words

Size = Annotated[int, msgspec.Meta(ge=1, le=2**31)]
Positive = Annotated[float, msgspec.Meta(gt=0)]


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """The fields are the options that are implemented, with the defaults of the library that wrote them."""

    inert: ClassVar[Collection[str]] = ()  # options that cannot change the map
    fixed: ClassVar[dict[str, tuple[object, ...]]] = {}  # options that are supported at these values only
    unset: ClassVar[tuple[object, ...]] = (None,)  # values at which any other option is switched off

    @classmethod
    def parse(cls, table: dict[str, Any]) -> Self:
        for key, value in table.items():
            free = key in cls.__struct_fields__ or key in cls.inert
            if not free and value not in cls.fixed.get(key, cls.unset):
                raise BadInput(f"the option `{key}` = {json.dumps(value)[:80]} is not supported")
        try:
            return msgspec.convert(table, cls)
        except msgspec.ValidationError as error:
            raise BadInput(in_words(error)) from error
