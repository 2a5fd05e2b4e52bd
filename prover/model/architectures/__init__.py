"""One file for each `model_type`: its options, and which stored tensors fill the network.

Every class in this folder that names a `model_type` is found, so a new file is listed nowhere.
"""

import importlib
import pkgutil

from prover.model.architectures.base import Architecture

ARCHITECTURES: dict[str, type[Architecture]] = {
    member.model_type: member
    for file in pkgutil.iter_modules(__path__)
    for member in vars(importlib.import_module(f"{__name__}.{file.name}")).values()
    if isinstance(member, type) and issubclass(member, Architecture) and "model_type" in vars(member)
}
