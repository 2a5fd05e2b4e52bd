"""What all records have in common: strict fields, and the limits on them."""

from typing import Annotated

import msgspec

MAX_DIMENSION = 16_384
MAX_STEPS = 4096
MAX_SWEPT = 2**15  # steps of a sweep round a cycle

Index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Text = Annotated[str, msgspec.Meta(max_length=2**20)]
Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
Steps = msgspec.Meta(min_length=1, max_length=MAX_STEPS)


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A JSON object in which every field without a default is required, and no other is allowed."""
