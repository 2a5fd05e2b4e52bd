"""A problem, resolved to exact constants and to files that are pinned by their hashes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from msgspec import structs

from prover.files.reading import reading
from prover.model import sources
from prover.model.checkpoint import read_network
from prover.model.network import Network
from prover.model.problem import Problem, Prompt
from prover.model.sources import refusing
from prover.runtime.errors import BadInput, check_index
from witnesses.numbers import Array, Dyadic
from witnesses.records import subjects
from witnesses.records.base import MAX_DIMENSION
from witnesses.sources import Unobtainable, Unsupported, layout
from witnesses.sources.pinned import Folder, PinnedFiles
from witnesses.sources.points import read_floats
from witnesses.sources.tokenizer import Tokenizer, library

_KEPT = 3  # networks, which hold their weights in memory; comparing an edit needs three
_network = lru_cache(_KEPT)(refusing()(read_network))


@dataclass(frozen=True)
class Setting:
    """The map of docs/map.md, and the folders that hold its weights. Cheap to copy and to pickle."""

    subject: subjects.LanguageModel
    checkpoint: Path
    adapter: Path | None

    @property
    def network(self) -> Network:
        """Made of bytes that have the subject's hashes, whatever has become of the files since."""
        source = self.subject.adapter
        return _network(
            self._files, PinnedFiles(self.adapter, source.files) if self.adapter and source else None
        )

    @property
    def _files(self) -> PinnedFiles:
        return PinnedFiles(self.checkpoint, self.subject.checkpoint.files)

    @property
    def start(self) -> np.ndarray:
        """The fixed start."""
        return self.token_state(self.subject.token_ids[-1])

    def token_state(self, token: int) -> np.ndarray:
        """The state with this token at every position."""
        check_index("a token id", token, self.network.vocabulary)
        return np.tile(self.network.embedding[token].astype(float), self.subject.window)

    @refusing()
    def encode(self, text: str, special_tokens: bool = True) -> list[int]:
        """The ids of a whole text, or without `special_tokens` of a piece that the model might write."""
        tokenizer = _required_tokenizer(self._files)
        ids = tokenizer.encode(text, special_tokens)
        if special_tokens or tokenizer.decode(ids) == text:
            return ids
        token = tokenizer.token(text)  # a tokenizer may put a space before every text
        return ids if token is None else [token]

    @refusing()
    def continued(self, later: Sequence[tuple[str, str]]) -> list[int]:
        """The ids of the prompt followed by further messages, each a role and a content."""
        if self.subject.prompt is None:
            raise BadInput("a conversation needs a prompt given as `user` or `text`, not as `token_ids`")
        return _required_tokenizer(self._files).prompt(self.subject.prompt, later)

    @refusing()
    def decode(self, ids: Iterable[int]) -> str | None:
        """The text that `ids` write, or None if the checkpoint has no tokenizer."""
        tokenizer = _tokenizer(self._files)
        return tokenizer.decode(ids) if tokenizer else None


@refusing()
def resolve(problem: Problem) -> Setting:
    """Download, hash, tokenize and check all that a problem names. Raises `BadInput`."""
    if not isinstance(problem, Problem):
        raise BadInput(f"this needs the Problem of a language model, not a {type(problem).__name__}")
    problem = problem.checked()
    vectors = [read_array(steering.vector) for steering in problem.steering]
    bias = read_array(problem.logit_bias) if problem.logit_bias else None
    prompt = _worded(problem.prompt)
    folder = sources.find(problem.model, problem.revision)
    adapter = None if problem.adapter is None else sources.find(problem.adapter)
    files = sources.pin_checkpoint(folder, adapter, needs_tokenizer=prompt is not None)
    adapter_files = sources.pin_adapter(adapter) if adapter else None
    network = _network(files, adapter_files)
    tokenizer = _tokenizer(files)  # a damaged one should fail now, not after the proof
    ids = _required_tokenizer(files).prompt(prompt) if prompt else problem.prompt.token_ids or []
    if prompt and adapter:
        _check_adapter_tokenizer(adapter, files, prompt, ids)
    check_sequence(network, ids, problem.window, "the prompt")
    _check_ranges(problem, network, ids)
    blend, plain = problem.blend, problem.temperature
    subject = subjects.LanguageModel(
        checkpoint=sources.source(folder, files),
        adapter=sources.source(adapter, adapter_files) if adapter and adapter_files else None,
        prompt=prompt,
        token_ids=ids,
        temperature_scale="log10" if plain is None else "plain",
        temperature=Dyadic.of(plain or problem.log10_temperature or 0.0),
        steering=[
            subjects.Steering(
                entry.layer, Dyadic.of(entry.alpha), _exact(vector, network.residual_width, entry.vector)
            )
            for entry, vector in zip(problem.steering, vectors, strict=True)
        ],
        logit_bias=None if bias is None else _exact(bias, network.vocabulary, problem.logit_bias),
        memory=Dyadic.of(problem.memory),
        window=problem.window,
        blend=subjects.Blend(blend.position, blend.token_id, Dyadic.of(blend.weight)) if blend else None,
        rules=2,
        library=library() if tokenizer else None,
    )
    return Setting(subject, folder.path, adapter.path if adapter else None)


@refusing()
def restore(subject: subjects.LanguageModel, model: str | Path | None, adapter: str | Path | None) -> Setting:
    """The setting of an archive. `model` and `adapter` replace its places, but not its hashes."""

    def found(source: subjects.Source, given: str | Path | None) -> Folder:
        name = source.name if given is None else str(given)
        return sources.find(name, source.revision if name == source.name else None)

    folder = found(subject.checkpoint, model)
    own = found(subject.adapter, adapter) if subject.adapter else None
    files = sources.pin_checkpoint(folder, own, needs_tokenizer=False)
    _require_same(subject.checkpoint, files)
    if subject.adapter and own:
        _require_same(subject.adapter, sources.pin_adapter(own))
    checkpoint = structs.replace(subject.checkpoint, files=files.digests)
    setting = Setting(structs.replace(subject, checkpoint=checkpoint), folder.path, own.path if own else None)
    network, vectors = setting.network, [entry.vector for entry in subject.steering]
    check_sequence(network, subject.token_ids, subject.window, "the prompt")
    _check_ranges(subject, network, subject.token_ids)
    bias, width = subject.logit_bias, network.residual_width
    if any(x.shape != (width,) for x in vectors) or (bias and bias.shape != (network.vocabulary,)):
        raise BadInput("the archive's vectors do not fit its model")
    return setting


@refusing()
def tokenizer_of(source: subjects.Source) -> Tokenizer:
    """The tokenizer of an archive's checkpoint. The weights are neither fetched nor read."""
    folder = sources.find(source.name, source.revision)
    files = folder.pin([layout.CONFIG, *layout.tokenizer_files(source.files.keys())])
    _require_same(source, files)
    return _required_tokenizer(files)


def _require_same(source: subjects.Source, files: PinnedFiles) -> None:
    for name, digest in files.digests.items():
        if source.files.get(name) != digest:
            raise BadInput(f"{files.folder / name} is not the file that the archive is about")


def check_sequence(network: Network, ids: list[int], following: int, name: str) -> None:
    """Refuse `ids` unless the network can run them and `following` more positions."""
    if not ids:
        raise BadInput(f"{name} has no tokens")
    if len(ids) > subjects.MAX_PREFIX:
        raise BadInput(f"{name} has {len(ids)} tokens; the limit is {subjects.MAX_PREFIX}")
    if len(ids) + following > network.max_positions:
        raise BadInput(
            f"{name} needs {len(ids) + following} positions, "
            f"but the model's context or sliding window holds {network.max_positions}"
        )
    for token in ids:
        check_index(f"a token id of {name}", token, network.vocabulary)


def _check_ranges(problem: Problem | subjects.LanguageModel, network: Network, ids: list[int]) -> None:
    if (dimension := problem.window * network.width) > MAX_DIMENSION:
        raise BadInput(f"`window` times the model's width is {dimension}; the limit is {MAX_DIMENSION}")
    for steering in problem.steering:
        check_index("`steering.layer`", steering.layer, len(network.layers))
    if problem.blend:
        check_index("`blend.position`", problem.blend.position, len(ids))
        check_index("`blend.token_id`", problem.blend.token_id, network.vocabulary)


def read_array(path: str | Path) -> np.ndarray:
    """The floats of a vector file, exactly, as float64."""
    with reading(f"cannot read {path}"):
        return read_floats(Path(path))


def _exact(vector: np.ndarray, size: int, path: Path | None) -> Array:
    if vector.squeeze().shape != (size,):
        raise BadInput(f"{path}: has shape {vector.shape}, but the model needs ({size},)")
    return Array.of_floats(vector.reshape(size))


def _worded(prompt: Prompt) -> subjects.Chat | subjects.PlainText | None:
    if prompt.user is not None:
        return subjects.Chat(prompt.system, prompt.user)
    return None if prompt.text is None else subjects.PlainText(prompt.text)


def _check_adapter_tokenizer(
    adapter: Folder, model: PinnedFiles, prompt: subjects.Chat | subjects.PlainText, ids: list[int]
) -> None:
    """Trainers save a tokenizer beside an adapter, and users load either that or the model's."""
    try:
        own = adapter.pin(layout.tokenizer_files(adapter.names))
        same = own.digests.items() <= model.digests.items() or Tokenizer(own).prompt(prompt) == ids
    except (Unobtainable, Unsupported):
        return  # then only the model's can read the prompt
    if not same:
        raise BadInput(
            f"{adapter} has a tokenizer of its own, which reads the prompt differently from the model's; "
            "give the prompt as `token_ids`, or keep only one of the two"
        )


@lru_cache(_KEPT)
def _tokenizer(files: PinnedFiles) -> Tokenizer | None:
    return Tokenizer(files) if layout.tokenizer_files(files.digests.keys()) else None


def _required_tokenizer(files: PinnedFiles) -> Tokenizer:
    if (tokenizer := _tokenizer(files)) is None:
        raise BadInput(f"{files.folder} has no tokenizer files, so it takes only `token_ids`, not text")
    return tokenizer
