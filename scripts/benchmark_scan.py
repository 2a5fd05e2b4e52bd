"""Compares a scan of steering strength against temperature with a plain transformers loop.

One run scans a grid, times the plain loop in the same precision on a few cells, and compares labels with
the float64 loop's on cells drawn with a fixed seed. Both are timed by the clock, with every core.
Needs torch and pandas.
"""

import json
import time
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
import pandas as pd

from prover import Problem
from prover.model.setting import Setting, resolve
from prover.scan.atlas import canonical
from scripts.measure import ORBITPROOF, run

STEERED = Path(__file__).parents[1] / "problems/smollm2/steered-three.toml"
OFFSETS = {"float64": 1e-6, "float32": 1e-3}  # of the plain loop's twin
Label = tuple[str, tuple[int, ...], float]  # the kind, a cycle's tokens, and the twin's exponent


def plain_loop(setting: Setting, cells: np.ndarray, precision: str, stop: bool) -> tuple[list[Label], float]:
    """The labels of rows (alpha, log10 T) by transformers, and the seconds.

    It takes 300 steps, then 300 with a twin. With `stop`, a cell leaves once it returns within 1e-11.
    """
    import torch
    from transformers import AutoModelForCausalLM

    dtype, offset = getattr(torch, precision), OFFSETS[precision]
    # The library computes norms and rotary angles in float32 whatever the model's type, unless patched.
    with (
        patch.multiple(torch, float32=dtype, float=dtype),
        patch.object(torch.Tensor, "float", lambda tensor: tensor.to(dtype)),
        torch.no_grad(),
    ):
        model = AutoModelForCausalLM.from_pretrained(setting.checkpoint, dtype=dtype).eval()
        began, embedding = time.perf_counter(), model.get_input_embeddings().weight
        (steering,), ids = setting.subject.steering, setting.subject.token_ids
        pushes = torch.tensor(np.outer(cells[:, 0], steering.vector.floats()), dtype=dtype)[:, None]
        temperatures, live = torch.tensor(10 ** cells[:, 1:], dtype=dtype), torch.arange(len(cells))
        model.model.layers[steering.layer].register_forward_hook(lambda _m, _i, h: h + pushes[live])
        cache = model(torch.tensor([ids] * len(cells)), logits_to_keep=1).past_key_values

        def step(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            logits = model(inputs_embeds=x[:, None], past_key_values=cache).logits[:, -1]
            cache.crop(-1)
            return torch.softmax(logits / temperatures[live], -1) @ embedding, logits.argmax(-1)

        states = embedding[ids[-1]].repeat(601, len(cells), 1)
        tokens, growth = torch.zeros(600, len(cells), dtype=int), torch.zeros(len(cells), dtype=torch.float64)
        twins = torch.nn.functional.normalize(
            torch.tensor(np.random.default_rng(1).normal(size=states[0].shape), dtype=dtype)
        )
        labels = {}
        for t in range(600):
            x, tokens[t, live] = step(states[t, live])
            states[t + 1, live] = x
            if t >= 300:
                apart = step(states[t, live] + offset * twins[live])[0] - x
                growth[live] += (apart.norm(dim=1) / offset).log()
                twins[live] = torch.nn.functional.normalize(apart, eps=1e-30)
            gaps = (states[max(0, t - 31) : t + 1, live].flip(0) - x).norm(dim=2) / x.norm(dim=1).clamp(min=1)
            done = (gaps.amin(0) < 1e-11) & stop | (t == 599)
            for cell, close in zip(live[done].tolist(), (gaps.T[done] < 1e-8).numpy(), strict=True):
                exponent = float(growth[cell]) / 300
                cycle = canonical(tokens[t - close.argmax() : t + 1, cell].tolist()) if close.any() else ()
                labels[cell] = (
                    "periodic" if cycle else "chaotic" if exponent > 1e-3 else "unsettled",
                    cycle,
                    exponent,
                )
            if done.all():
                break
            if done.any():
                cache.batch_select_indices((~done).nonzero()[:, 0])
                live = live[~done]
    return [labels[cell] for cell in range(len(cells))], time.perf_counter() - began


def agreement(rows: pd.DataFrame, labels: list[Label]) -> int:
    """How many rows have the plain loop's kind, period and tokens. Prints the others."""
    count = 0
    for row, label in zip(rows.itertuples(), labels, strict=True):
        ours = (
            row.numerical_label,
            canonical(json.loads(row.token_ids)) if row.period > 0 else (),
            row.exponent,
        )
        count += ours[:2] == label[:2]
        if ours[:2] != label[:2]:
            click.echo(f"  ({row.alpha}, {row.log10_temperature}), {row.steps} steps: {ours}; plain: {label}")
    return count


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--problem", type=click.Path(path_type=Path), default=STEERED, help="With one steering vector.")
@click.option("--alpha", type=(float, float), default=(0.0, 0.155), show_default=True)
@click.option("--log10-temperature", type=(float, float), default=(-0.23, 0.39), show_default=True)
@click.option("--precision", type=click.Choice(list(OFFSETS)), default="float64", show_default=True)
@click.option("--side", default=32, show_default=True)
@click.option("--timed", default=1, show_default=True, help="Cells on which the plain loop runs in full.")
@click.option("--compared", default=30, show_default=True)
def main(
    folder: Path,
    problem: Path,
    alpha: tuple[float, float],
    log10_temperature: tuple[float, float],
    precision: str,
    side: int,
    timed: int,
    compared: int,
) -> None:
    folder.mkdir()  # a scan that resumed would look fast

    axes = ["--vary", "alpha", *alpha, side, "--vary", "log10_temperature", *log10_temperature, side]
    cost = run(ORBITPROOF, "scan", problem, *axes, "--precision", precision, "-o", folder)
    ours = cost.clock / side**2
    click.echo(f"{side**2} cells: {cost.clock:.0f} s, or {ours:.3f} s a cell; {cost}")
    table, setting = pd.read_csv(folder / "scan.csv"), resolve(Problem.load(problem))
    rows = table.iloc[np.random.RandomState(0).choice(len(table), compared, replace=False)]
    cells = rows[["alpha", "log10_temperature"]].to_numpy()
    plain = min(plain_loop(setting, cell[None], precision, False)[1] for cell in cells[:timed])
    click.echo(f"The plain loop takes {plain:.1f} s for a cell, which is {plain / ours:.0f} times as long")
    click.echo(f"Drawn cells: {rows.numerical_label.value_counts().to_dict()}")
    labels = plain_loop(setting, cells, "float64", True)[0]
    click.echo(f"Labels agree on {agreement(rows, labels)} of {compared} cells")


if __name__ == "__main__":
    main()
