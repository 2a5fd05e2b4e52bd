"""Finds the tensors of a checkpoint that is split over several files."""

from audits.checkpoint.sources import read_file
from audits.first_level.evidence import weight_files
from audits.network.tensors import Tensor
from audits.outcomes.failures import Rejected, require
from audits.outcomes.handling import Departures
from witnesses.sources.layout import INDEX, WEIGHTS
from witnesses.sources.pinned import PinnedFiles


def read_shards(files: PinnedFiles, departures: Departures) -> dict[str, Tensor]:
    """Each tensor comes from the shard that the index names for it."""
    index = files.json(INDEX).get("weight_map")
    if not isinstance(index, dict) or not all(isinstance(shard, str) for shard in index.values()):
        raise Rejected(f"{INDEX} has no valid weight_map")
    require(set(index.values()) == weight_files(files.digests), f"the pinned shards are not those of {INDEX}")
    shards = {shard: read_file(files, shard) for shard in sorted(set(index.values()))}
    if WEIGHTS in shards and len(shards) > 1:
        departures.note(Rejected(f"transformers reads {WEIGHTS} alone, and not the other shards"))
    for name, shard in index.items():
        require(name in shards[shard], f"tensor {name} is missing from {shard}")
    for shard, tensors in shards.items():
        for name in tensors:
            require(name in index, f"tensor {name} of {shard} is not in the index")
            if shard > index[name]:
                departures.note(Rejected(f"transformers takes tensors from {shard} against the index"))
    return {name: shards[shard][name] for name, shard in index.items()}
