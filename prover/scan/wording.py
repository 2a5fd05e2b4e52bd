"""The words that the numerical results share."""

from collections.abc import Sequence

from witnesses.statements.display import quoted

NUMERICAL = "Numerical results, not proofs"


def shown(text: str | None, token_ids: Sequence[int], most: int = 400) -> str:
    """Text in quotes on one line, or the ids if there is none, cut to `most` characters."""
    whole = str(list(token_ids)) if text is None else quoted(text)
    return whole if len(whole) <= most else whole[: most - 1] + "…"


def writing(text: str | None, token_ids: Sequence[int]) -> str:
    """The end of a line about an orbit. That of a formula writes nothing."""
    return f": {shown(text, token_ids, 60)}" if token_ids else ""


def resolution(unresolved: str | None) -> str:
    return f"not resolved: {unresolved}" if unresolved else "resolved"
