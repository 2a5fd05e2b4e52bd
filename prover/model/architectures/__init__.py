"""One file for each `model_type`: its options, and which stored tensors fill the network."""

from prover.model.architectures.base import Architecture
from prover.model.architectures.gpt2 import Gpt2
from prover.model.architectures.llama import Llama
from prover.model.architectures.olmo2 import Olmo2
from prover.model.architectures.qwen2 import Qwen2

ARCHITECTURES: dict[str, type[Architecture]] = {"llama": Llama, "qwen2": Qwen2, "olmo2": Olmo2, "gpt2": Gpt2}
