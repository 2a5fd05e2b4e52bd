"""`edit build` and `edit compare`."""

import contextlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from prover.certify.decode import certify_decode, check_steps
from prover.certify.fate import certify_fate
from prover.certify.orbit import certify_orbit
from prover.edits.comparison import Comparison, Variant
from prover.edits.damping import RANK, Factors, loop_directions, matched, random_directions, subtracting
from prover.enclosure.cached import identity
from prover.files import outputs
from prover.files.reading import reading
from prover.model import sources
from prover.model.problem import Problem
from prover.model.setting import Setting, resolve
from prover.runtime.errors import BadInput, check_count, check_index
from prover.search.given import Points
from prover.statements.result import F, Result, show
from witnesses.archive import ArchiveError, places, read
from witnesses.records.subjects import LanguageModel
from witnesses.sources.layout import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from witnesses.statements.facts import Facts
from witnesses.statements.orbits import OrbitsFacts

Loop = Result[Facts] | str | os.PathLike[str]

STRENGTH = 0.1
STEPS = 32  # of greedy decoding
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
    with reading("the loop's centers"):
        centers = result.centers()[number - 1]
        centers = centers.reshape(len(centers), subject.window * setting.network.width)
    return setting, centers, facts.orbits[number - 1].token_ids


def _adapter_files(factors: Factors, setting: Setting) -> dict[str, bytes]:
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
    return {
        ADAPTER_WEIGHTS: save(tensors, {"format": "pt"}),
        ADAPTER_CONFIG: json.dumps(config, indent=2).encode(),
    }


def _differs(folder: Path, files: dict[str, bytes]) -> bool:
    """Whether the folder holds another adapter. Refuses the user's own, and one that a proof is about."""
    with reading(f"cannot write {folder}"):
        held = {name for name in os.listdir(folder) if name[0] != "."} if folder.is_dir() else set()
        ours = {
            n for n in held & set(files) if (folder / n).is_file() and (folder / n).read_bytes() == files[n]
        }
        if ours in (held, set(files)):
            return False
        if held != set(files):
            raise BadInput("it holds files that `edit build` did not write; choose another folder")
        source, real = sources.find_adapter(str(folder.absolute()))
        if real in places.remembered(source) or source.files in _pinned_adapters(folder.parent):
            raise BadInput("saved proofs are about the adapter that it holds; choose another folder")
    return True


def _pinned_adapters(folder: Path) -> Iterator[dict[str, str]]:
    for path in filter(Path.is_file, folder.glob("*.[zZ][iI][pP]")):
        with contextlib.suppress(ArchiveError):
            subject = read(path).subject
            if isinstance(subject, LanguageModel) and subject.adapter:
                yield subject.adapter.files


def _write_adapters(adapters: dict[Path, dict[str, bytes]]) -> None:
    outdated = [folder for folder, files in adapters.items() if _differs(folder, files)]
    for folder, files in adapters.items():
        with reading(f"cannot write {folder}"):
            if folder in outdated:
                outputs.set_aside(folder)
            folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            if not (folder / name).exists():
                outputs.write(folder / name, outputs.OWN, data)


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
    """Write the PEFT folders `edit` and `control` into `folder`.

    `loop` is a result or an archive with an orbit of `problem`; `orbit` picks one of several. The edit
    subtracts `strength` times two directions that mark the loop from every projection of the layers from
    `first_layer` on, by default the last two thirds. The control takes random directions orthogonal to
    those, from `seed`, and has the same norm in each module. Nothing is proved here. Earlier adapters
    that differ are kept under other names, unless a saved proof is about one. That raises BadInput.
    """
    if not 0 < strength <= 1:
        raise BadInput(f"the strength must be above 0 and at most 1, not {strength}")
    check_count("the seed", seed, 0, 2**64 - 1)
    folders = [Path(folder) / name for name in ADAPTERS]
    for path in folders:
        outputs.Outputs().folder(path)
    setting, centers, _ = _loop(problem, loop, orbit)
    network, layers = setting.network, len(setting.network.layers)
    first_layer = layers // 3 if first_layer is None else first_layer
    check_index("the first layer", first_layer, layers)
    if network.residual_width < 2 * RANK:
        raise BadInput(f"an edit and its control need a model of width {2 * RANK} or more")
    directions, share = loop_directions(setting, centers, first_layer)
    edit = subtracting(network, directions, first_layer, strength)
    control = subtracting(network, random_directions(directions, seed), first_layer, strength)
    files = [_adapter_files(factors, setting) for factors in (edit, matched(control, edit))]
    _write_adapters(dict(zip(folders, files, strict=True)))
    parameters = sum(factor.size for pair in edit.values() for factor in pair)
    return Edit(folders[0], folders[1], first_layer, layers - 1, len(edit), parameters, share)


def compare_edit(
    problem: Problem,
    loop: Loop,
    folder: str | os.PathLike[str],
    *,
    start: Points | None = None,
    orbit: int = 1,
    steps: int | None = None,
    context: int | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Comparison:
    """Prove the loop, the fate of one start and the greedy text, for the base model and the two adapters.

    Each orbit is refined from the loop's centers. Each proof is saved in `folder` as, for example,
    `edit-orbit.zip` or `base-fate.zip`, as `Result.save` does. Where a proof fails, no file is touched.
    The greedy text has `steps` tokens, by default 32 or as many as the model has positions for. The other
    arguments are those of `build_edit`, `certify_fate` and `certify_decode`. Raises BadInput.
    """
    setting, centers, token_ids = _loop(problem, loop, orbit)
    room = setting.network.max_positions - len(setting.subject.token_ids)
    steps = min(STEPS, room + 1) if steps is None else steps
    check_steps(steps, context)
    folder, problems = Path(folder).absolute(), {"base": problem}
    for name in ADAPTERS:
        if not (folder / name).is_dir():
            raise BadInput(f"{folder / name} is not a folder; `edit build` writes it")
        problems[name] = problem.replace(adapter=str(folder / name))
        resolve(problems[name])  # a damaged adapter should fail now, not after the other proofs
    declared = outputs.Outputs([loop, start, *problem.files()])
    for name in problems:
        for kind in "orbit", "fate", "decode":
            declared.file(folder / f"{name}-{kind}.zip", outputs.ARCHIVE)

    def saved(result: Result[F], name: str) -> Result[F]:
        if result.proved:
            result.save(folder / f"{name}.zip")
        return result

    variants = []
    for name, variant in problems.items():
        plain = variant.replace(memory=0.0, window=1)  # which act on a soft state only
        greedy = certify_decode(plain, steps, context=context, executor=executor, progress=progress)
        saved(greedy, f"{name}-decode")
        fate = saved(certify_fate(variant, start=start, executor=executor, progress=progress), f"{name}-fate")
        refined = certify_orbit(variant, centers=[centers], executor=executor, progress=progress)
        variants.append(Variant(name, saved(refined, f"{name}-orbit"), fate, greedy))
    return Comparison(token_ids, variants, context)
