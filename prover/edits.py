"""Adapters that are meant to damp a certified loop, and the proofs of what they do to it."""

import json
import os
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from prover.certify.fate import certify_fate
from prover.certify.orbit import certify_orbit
from prover.enclosure.cached import identity
from prover.errors import BadInput, check_count, check_index
from prover.model import lora
from prover.model.problem import Problem
from prover.model.reading import reading
from prover.model.setting import Setting, resolve
from prover.search.damping import RANK, Factors, loop_directions, matched, random_directions, subtracting
from prover.search.given import Points
from prover.statements.dynamics import OrbitsFacts
from prover.statements.edits import Comparison, Variant
from prover.statements.facts import Facts
from prover.statements.result import Result, show
from witnesses.atomic import replacing
from witnesses.subjects import LanguageModel

Loop = Result[Facts] | str | os.PathLike[str]

STRENGTH = 0.1
ADAPTERS = "edit", "control"


@dataclass(frozen=True)
class Edit:
    """Two adapters on disk. `share` is the part of the contrasts' squares in the two directions."""

    edit: Path
    control: Path
    first_layer: int
    last_layer: int
    modules: int
    parameters: int
    share: float


def _loop(problem: Problem, loop: Loop, number: int) -> tuple[Setting, np.ndarray, list[int | None]]:
    """The problem's setting, and the centers and tokens of the loop, which must be that problem's."""
    if problem.adapter is not None:
        raise BadInput("the problem already has an `adapter`, and adapters do not stack; remove it")
    result = loop if isinstance(loop, Result) else show(loop)
    if result.archive is None or not isinstance(facts := result.facts, OrbitsFacts):
        raise BadInput("the loop must be an archive that holds an orbit, such as that of `certify orbit`")
    check_count("the orbit's number", number, 1, len(facts.orbits))
    setting, subject = resolve(problem), result.archive.subject
    if not isinstance(subject, LanguageModel):
        raise BadInput("the loop is not that of a language model")
    ours, theirs = identity(setting.subject), identity(subject)
    for key in ours.__struct_fields__:
        if getattr(ours, key) != getattr(theirs, key):
            raise BadInput(f"the loop was certified for another problem: its `{key}` differs")
    with reading("the loop's centers", OverflowError):
        centers = result.centers()[number - 1]
        centers = centers.reshape(len(centers), subject.window * setting.network.width)
    return setting, centers, facts.orbits[number - 1].token_ids


def _write_adapter(folder: Path, factors: Factors, setting: Setting) -> None:
    source = setting.subject.checkpoint
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": source.name if source.place == "hub" else None,
        "r": RANK,
        "lora_alpha": RANK,
        "target_modules": list(factors),
        "fan_in_fan_out": any(".c_attn" in name for name in factors),
    }
    tensors = {
        f"base_model.model.{name}.lora_{letter}.weight": np.ascontiguousarray(factor, np.float32)
        for name, pair in factors.items()
        for letter, factor in zip("BA", pair, strict=True)
    }
    files = {
        lora.WEIGHTS: save(tensors, {"format": "pt"}),
        lora.CONFIG: json.dumps(config, indent=2).encode(),
    }
    with reading(f"cannot write {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            with replacing(folder / name) as file:
                file.write(data)


def build_edit(
    problem: Problem,
    loop: Loop,
    folder: str | os.PathLike[str],
    *,
    strength: float = STRENGTH,
    first_layer: int | None = None,
    seed: int = 0,
    orbit: int = 1,
) -> Edit:
    """Write the PEFT folders `edit` and `control` into `folder`, replacing any that are there.

    `loop` is a result or an archive with an orbit of `problem`; `orbit` picks one of several. The edit
    subtracts `strength` times two directions that mark the loop from every projection of the layers from
    `first_layer` on, by default the last two thirds. The control takes random directions orthogonal to
    those, from `seed`, and has the same norm in each module. Nothing is proved here. Raises BadInput.
    """
    if not 0 < strength <= 1:
        raise BadInput(f"the strength must be above 0 and at most 1, not {strength}")
    check_count("the seed", seed, 0, 2**64 - 1)
    setting, centers, _ = _loop(problem, loop, orbit)
    network = setting.network
    first_layer = network.layers // 3 if first_layer is None else first_layer
    check_index("the first layer", first_layer, network.layers)
    if network.width < 2 * RANK:
        raise BadInput(f"an edit and its control need a model of width {2 * RANK} or more")
    directions, share = loop_directions(setting, centers, first_layer)
    edit = subtracting(network, directions, first_layer, strength)
    control = subtracting(network, random_directions(directions, seed), first_layer, strength)
    folders = [Path(folder) / name for name in ADAPTERS]
    for path, factors in zip(folders, (edit, matched(control, edit)), strict=True):
        _write_adapter(path, factors, setting)
    parameters = sum(factor.size for pair in edit.values() for factor in pair)
    return Edit(folders[0], folders[1], first_layer, network.layers - 1, len(edit), parameters, share)


def compare_edit(
    problem: Problem,
    loop: Loop,
    folder: str | os.PathLike[str],
    *,
    start: Points | None = None,
    orbit: int = 1,
    executor: Executor | None = None,
    progress: bool = False,
) -> Comparison:
    """Prove the loop and the fate of one start for the base model and the two adapters in `folder`.

    Each orbit is refined from the loop's centers. Each proof is saved in `folder` as, for example,
    `edit-orbit.zip` or `base-fate.zip`; where a proof fails, an older archive of that name is removed.
    The other arguments are those of `build_edit` and `certify_fate`. Raises BadInput.
    """
    _, centers, token_ids = _loop(problem, loop, orbit)
    folder, problems = Path(folder).absolute(), {"base": problem}
    for name in ADAPTERS:
        if not (folder / name).is_dir():
            raise BadInput(f"{folder / name} is not a folder; `edit build` writes it")
        problems[name] = problem.replace(adapter=str(folder / name))
        resolve(problems[name])  # a damaged adapter should fail now, not after the other proofs
    variants = []
    for name, variant in problems.items():
        fate = certify_fate(variant, start=start, executor=executor, progress=progress)
        refined = certify_orbit(variant, centers=[centers], executor=executor, progress=progress)
        variants.append(Variant(name, refined, fate))
        for kind, result in ("orbit", refined), ("fate", fate):
            path = folder / f"{name}-{kind}.zip"
            if result.proved:
                result.save(path)
            elif not (isinstance(loop, str | os.PathLike) and Path(loop).resolve() == path.resolve()):
                path.unlink(missing_ok=True)
    return Comparison(token_ids, variants)
