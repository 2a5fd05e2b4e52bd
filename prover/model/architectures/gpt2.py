"""GPT-2. It stores its weights transposed, and the queries, keys and values as one projection."""

from dataclasses import replace
from typing import ClassVar

from prover.errors import BadInput
from prover.model.architectures.base import INERT, Architecture
from prover.model.lora import Adapter
from prover.model.network import Affine, Attention, Block, Dense, Heads, Mlp, Network, Norm
from prover.model.options import Positive, Size
from prover.model.tensors import Tensors


class Gpt2(Architecture, frozen=True, kw_only=True):
    vocab_size: Size
    n_embd: Size
    n_layer: Size
    n_head: Size
    n_inner: Size | None = None
    n_positions: Size = 1024
    layer_norm_epsilon: Positive = 1e-5
    tie_word_embeddings: bool = True

    inert: ClassVar = [*INERT, "n_ctx", "reorder_and_upcast_attn"]
    fixed: ClassVar = {
        "architectures": (["GPT2LMHeadModel"], None),
        "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "add_cross_attention": (False,),
        "is_causal": (True,),
    }

    def __post_init__(self) -> None:
        if self.n_embd % self.n_head:
            raise BadInput("`n_head` must divide `n_embd`")

    def build(self, tensors: Tensors, adapter: Adapter | None) -> Network:
        root = "transformer." if "transformer.wte.weight" in tensors else ""
        width, inner = self.n_embd, self.n_inner or 4 * self.n_embd
        norm = Norm(self.layer_norm_epsilon, centered=True)
        heads = Heads(self.n_head, self.n_head, width // self.n_head, None)

        def affine(name: str) -> Affine:
            return Affine(*(tensors.take(f"{root}{name}.{part}", width) for part in ("weight", "bias")))

        def dense(layer: int, part: str, outputs: int, inputs: int, before: Affine | None = None) -> Dense:
            name = f"h.{layer}.{part}"
            weight = tensors.take(f"{root}{name}.weight", inputs, outputs).T
            update = adapter.update(f"transformer.{name}", layer, outputs, inputs) if adapter else None
            return Dense(name, weight, tensors.take(f"{root}{name}.bias", outputs), before, update)

        embedding = tensors.take(f"{root}wte.weight", self.vocab_size, width)
        positions = tensors.take(f"{root}wpe.weight", self.n_positions, width)
        blocks = []
        for layer in range(self.n_layer):
            tensors.skip(f"{root}h.{layer}.attn.bias", f"{root}h.{layer}.attn.masked_bias")
            joint = dense(layer, "attn.c_attn", 3 * width, width, affine(f"h.{layer}.ln_1"))
            query, key, value = (_third(joint, index) for index in range(3))
            attention = Attention(layer, heads, query, key, value, dense(layer, "attn.c_proj", width, width))
            gate = dense(layer, "mlp.c_fc", inner, width, affine(f"h.{layer}.ln_2"))
            mlp = Mlp("gelu_new", gate, None, dense(layer, "mlp.c_proj", width, inner))
            blocks += [Block(norm, attention), Block(norm, mlp)]
        output = self.output(tensors, embedding, affine("ln_f"))
        return Network(embedding, positions, tuple(blocks), norm, output, self.n_positions)


def _third(joint: Dense, index: int) -> Dense:
    width = joint.weight.shape[1]
    rows = slice(index * width, (index + 1) * width)
    bias = None if joint.bias is None else joint.bias[rows]
    update = joint.update and replace(joint.update, up=joint.update.up[rows])
    return Dense(f"{joint.name}.{'qkv'[index]}", joint.weight[rows], bias, joint.before, update)
