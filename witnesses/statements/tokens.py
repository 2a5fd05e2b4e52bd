"""What a chain of models writes, as facts and in words."""

from collections.abc import Callable, Sequence

from witnesses.records.claims import LocalModel
from witnesses.records.intervals import CurveModel
from witnesses.statements.display import below, quoted

Quote = Callable[[str], str]  # prints a text that stands for tokens


def token_ids(models: Sequence[LocalModel | CurveModel]) -> list[int | None]:
    return [model.token.id if model.token else None for model in models]


def least_margin(models: Sequence[LocalModel | CurveModel]) -> float | None:
    margins = [model.token.margin.fraction for model in models if model.token]
    return below(min(margins)) if len(margins) == len(models) else None


def writing(text: str | None, tokens: Sequence[int | None], quote: Quote = quoted) -> str:
    """Tokens in words, with their text if they have any. One that is not proved shows as a question mark."""
    ids = ", ".join("?" if token is None else str(token) for token in tokens)
    return f"{quote(text)} (tokens [{ids}])" if text else f"tokens [{ids}]"
