"""One file for each `model_type` of docs/map.md, which has its name and holds a class `Family`."""

from importlib import import_module
from pkgutil import iter_modules, resolve_name

from audits.checkpoint.reader import Reader
from audits.checkpoint.sources import read_file
from audits.first_level.evidence import check_steering
from audits.network.map import Network
from audits.outcomes.failures import require
from audits.outcomes.handling import Departures
from witnesses.records.subjects import LanguageModel
from witnesses.sources.layout import CONFIG, INDEX, WEIGHTS
from witnesses.sources.pinned import PinnedFiles

NAMES = sorted(module.name for module in iter_modules(__path__))


def family(name: object) -> type[Reader]:
    """Only a file of this folder is ever imported, whatever a config names."""
    require(name in NAMES, f"{CONFIG}: model_type {name!r:.200} is not supported")
    return import_module(f"{__name__}.{name}").Family


def read_network(
    subject: LanguageModel,
    files: PinnedFiles,
    adapter_files: PinnedFiles | None,
    departures: Departures,
    length: int = 0,
) -> Network:
    """The network, for the subject's map and for any sequence of up to `length` positions."""
    table, adapter = files.json(CONFIG), None
    if adapter_files:
        from audits.checkpoint.adapter import Adapter

        adapter = Adapter(adapter_files, departures)
    length = max(length, len(subject.token_ids) + subject.window)
    kind, shards = family(table.get("model_type")), "audits.checkpoint.shards:read_shards"
    tensors = resolve_name(shards)(files, departures) if INDEX in files.digests else read_file(files, WEIGHTS)
    reader = kind(table, tensors, adapter, length)
    check_steering(subject, reader.hidden)
    return reader.network(subject)
