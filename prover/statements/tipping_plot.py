"""The picture of a conversation's tipping forecasts."""

import os
from typing import Any

from prover.files.figures import caption, figure_file
from prover.runtime.errors import BadInput
from prover.statements.result import Result
from witnesses.statements.tipping import TippingFacts

STYLES = {
    "immediate": ("#D55E00", "^"),
    "delayed": ("#E69F00", "s"),
    "never": ("#0072B2", "o"),
    "undecided": ("#777777", "X"),
}


def plot_tipping(result: Result[TippingFacts], path: str | os.PathLike[str]) -> None:
    """Draw C·(D − B) and ln n* against the turn, marked by class, to a .png, .svg or .pdf file."""
    if not isinstance(result.facts, TippingFacts):
        raise BadInput("plot_tipping draws only the result of certify_tipping")
    words = caption(result.located().subject, ["temperature"])  # which plays no part
    with figure_file(path, words, (max(6.4, 0.3 * len(result.facts.turns)), 5.2)) as figure:
        _draw(figure, result.facts)


def _draw(figure: Any, facts: TippingFacts) -> None:
    turns = list(enumerate(facts.turns, 1))
    top, bottom = figure.subplots(2, sharex=True)
    top.axhline(0, color="black", linewidth=0.8)
    leans = {number: sum(turn.lean) / 2 for number, turn in turns if turn.lean}
    top.plot(list(leans), list(leans.values()), color="#BBBBBB")
    for forecast, (color, marker) in STYLES.items():
        if numbers := [number for number, turn in turns if turn.forecast == forecast]:
            heights = [leans.get(number, 0) for number in numbers]
            top.plot(numbers, heights, marker, color=color, label=forecast)
    logs = {number: sum(turn.log_tipping_step) / 2 for number, turn in turns if turn.log_tipping_step}
    bottom.plot(list(logs), list(logs.values()), STYLES["delayed"][1], color=STYLES["delayed"][0])
    if not logs:
        bottom.text(0.5, 0.5, "no forecast is delayed", ha="center", transform=bottom.transAxes)
        bottom.set_yticks([])
    top.set(title="Tipping forecast after each turn", ylabel="C·(D − B)")
    top.legend()
    bottom.set(ylabel="ln n*")
    bottom.set_xticks(range(1, len(turns) + 1), [f"{n} {turn.role}" for n, turn in turns], rotation=60)
