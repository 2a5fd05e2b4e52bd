"""The problem file of a map that has been resolved, with its own copies of the vectors."""

import posixpath
from collections.abc import Callable
from pathlib import Path, PurePath

import msgspec

from prover.files import outputs
from prover.model.problem import PLACE, Blend, Problem, Prompt, Steering
from witnesses.archive import places
from witnesses.numbers import Array
from witnesses.records.subjects import LanguageModel, Source

Write = Callable[[str, bytes], object]  # makes a file of this name in the folder


def problem_bytes(problem: Problem) -> bytes:
    def given(item: object) -> object:
        if isinstance(item, dict):
            return {key: given(value) for key, value in item.items() if value not in (None, [])}
        return item

    return msgspec.toml.encode(given(msgspec.to_builtins(problem, enc_hook=PurePath.as_posix)))


def problem_of(subject: LanguageModel, folder: Path, write: Write, top: str = ".") -> Problem:
    """The problem of this map, after writing the files that it names into `folder`.

    `top` leads from the problem's file to that folder. No private path is written.
    """

    def located(source: Source, role: str) -> str:
        if source.place != "folder":
            return source.name
        way = places.public_name(source, folder.resolve())
        if places.ANY in way.split("/")[:-1]:  # the folders on the way are private
            write(role + PLACE, msgspec.json.encode(msgspec.structs.replace(source, name=way)))
            way = role + PLACE
        way = posixpath.normpath(f"{top}/{way}")
        return way if way.startswith(".") or way.endswith(PLACE) else f"./{way}"  # or it could be a hub name

    def copied(vector: Array, name: str) -> Path:
        write(name, outputs.array_bytes(vector.floats()))
        return Path(top, name)

    b, plain = subject.blend, subject.temperature_scale == "plain"
    worded = msgspec.structs.asdict(subject.prompt) if subject.prompt else {"token_ids": subject.token_ids}
    return Problem(
        model=located(subject.checkpoint, "model"),
        revision=subject.checkpoint.revision,
        adapter=located(subject.adapter, "adapter") if subject.adapter else None,
        temperature=float(subject.temperature) if plain else None,
        log10_temperature=None if plain else float(subject.temperature),
        prompt=Prompt(**worded),
        steering=[
            Steering(vector=copied(s.vector, f"steering-{number}.npy"), layer=s.layer, alpha=float(s.alpha))
            for number, s in enumerate(subject.steering, 1)
        ],
        logit_bias=copied(subject.logit_bias, "logit-bias.npy") if subject.logit_bias else None,
        memory=float(subject.memory),
        window=subject.window,
        blend=Blend(position=b.position, token_id=b.token_id, weight=float(b.weight)) if b else None,
    )
