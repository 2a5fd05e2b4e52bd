"""Records of curve models and of the theorems about an interval or a box of parameters that rest on them."""

from typing import Annotated, Literal

import msgspec

from witnesses.numbers import Array, Dyadic
from witnesses.records.base import MAX_STEPS, Index, Record, Steps, Text
from witnesses.records.claims import Frame, Norms, Scalars, Token

MAX_DEGREE = 160
MAX_PIECES = 256
MAX_CELLS = 1024

Bits = Annotated[int, msgspec.Meta(ge=1, le=256)]
Cells = msgspec.Meta(min_length=1, max_length=MAX_CELLS)
Pieces = msgspec.Meta(min_length=1, max_length=MAX_PIECES)
Two = msgspec.Meta(min_length=2, max_length=2)
Box = Annotated[tuple[tuple[Dyadic, Dyadic], ...], Two]  # the ends of each side
# A parameter. An index is the strength of that steering vector, and None is log10 T or a custom map's own.
Varied = Index | Literal["temperature", "memory", "blend"] | None


class Probe(Record, frozen=True):
    """The derivative along `direction`, or along the parameter if that is None."""

    direction: Array | None
    image: Array
    error: Dyadic


class Hints(Record, frozen=True):
    """What the prover chose in Lemmas 22 and 23. They claim nothing."""

    value_bits: Bits
    jacobian_bits: Bits
    ellipses: Annotated[list[Dyadic], msgspec.Meta(max_length=MAX_STEPS)]


class CurveModel(Record, frozen=True):
    """Lemma 21, with y the next phase's center and A(s) = left · core(s) · rightᵀ."""

    center: Array
    radius: Dyadic
    gap: Dyadic
    left: Array
    core: Array
    right: Array
    jacobian_error: Dyadic
    growth: Dyadic
    probe: Probe | None
    token: Token | None
    hints: Hints


Phases = Annotated[list[CurveModel], Steps]


class Patch(Record, frozen=True):
    """A cell of a piece of a region, and its norms (Lemma 25)."""

    box: Box
    share: Dyadic
    norms: Norms


class Tile(Record, frozen=True):
    """A piece of a region."""

    box: Box
    phases: Phases
    size: Dyadic
    radius: Dyadic
    offset: Dyadic
    cells: Annotated[list[Patch], Cells]


class Region(Record, frozen=True, tag_field="kind", tag="region"):
    varied: Annotated[tuple[Varied, ...], Two]
    box: Box
    text: Text | None
    pieces: Annotated[list[Tile], Pieces]
    multiplier_bound: Dyadic


class Cell(Record, frozen=True):
    """The part of a piece up to s = `end`, and its norms (Lemma 25)."""

    end: Dyadic
    share: Dyadic
    norms: Norms


class Piece(Record, frozen=True):
    low: Dyadic
    high: Dyadic
    phases: Phases
    size: Dyadic
    radius: Dyadic
    offset: Dyadic
    cells: Annotated[list[Cell], Cells]


class Interval(Record, frozen=True, tag_field="kind"):
    varied: Varied
    low: Dyadic
    high: Dyadic
    text: Text | None


class Window(Interval, frozen=True, tag="window"):
    pieces: Annotated[list[Piece], Pieces]
    multiplier_bound: Dyadic

    def region(self) -> Region:
        """The same claim, about a box with one side."""

        def tile(piece: Piece) -> Tile:
            starts = [Dyadic(-1, 0), *(cell.end for cell in piece.cells)]
            cells = [
                Patch(((low, x.end),), x.share, x.norms) for low, x in zip(starts, piece.cells, strict=False)
            ]
            return Tile(
                ((piece.low, piece.high),), piece.phases, piece.size, piece.radius, piece.offset, cells
            )

        tiles = list(map(tile, self.pieces))
        return Region((self.varied,), ((self.low, self.high),), self.text, tiles, self.multiplier_bound)

    @staticmethod
    def of(region: Region) -> "Window":
        """The reverse, if the pieces and their cells are in order."""

        def piece(tile: Tile) -> Piece:
            cells = [Cell(patch.box[0][1], patch.share, patch.norms) for patch in tile.cells]
            return Piece(*tile.box[0], tile.phases, tile.size, tile.radius, tile.offset, cells)

        (varied,), (ends,), pieces = region.varied, region.box, list(map(piece, region.pieces))
        return Window(varied, *ends, region.text, pieces, region.multiplier_bound)


class End(Record, frozen=True):
    """Lemma 26: a real multiplier from `low` to `high`, and all others at most `rest` in modulus."""

    frames: Annotated[list[Frame], Steps]
    norms: Norms
    apertures: Scalars
    low: Dyadic
    high: Dyadic
    rest: Dyadic


class Bifurcation(Interval, frozen=True):
    phases: Phases
    radius: Dyadic
    offset: Dyadic
    cells: Annotated[list[Dyadic], Cells]
    ends: tuple[End, End]


class Flip(Bifurcation, frozen=True, tag="flip"):
    pass


class Fold(Bifurcation, frozen=True, tag="fold"):
    parameter: Array
    reader: Array
    outer: Dyadic
