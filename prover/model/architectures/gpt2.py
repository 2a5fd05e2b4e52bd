"""GPT-2. It stores its weights transposed, and the queries, keys and values as one projection."""

from typing import ClassVar

from prover.model.activations import ACTIVATIONS
from prover.model.architectures.base import Architecture
from prover.model.modules import Module
from prover.model.network import Affine, Attention, Block, Dense, Heads, Layer, Mlp, Network
from prover.model.norms import Norm
from prover.model.options import Positive, Size
from prover.runtime.errors import BadInput


class Gpt2(Architecture, frozen=True, kw_only=True):
    vocab_size: Size = 50257
    n_embd: Size = 768
    n_layer: Size = 12
    n_head: Size = 12
    n_inner: Size | None = None
    n_positions: Size = 1024
    layer_norm_epsilon: Positive = 1e-5
    tie_word_embeddings: bool = True

    model_type: ClassVar = "gpt2"
    root: ClassVar = "transformer."
    tables: ClassVar = "transformer.wte", "transformer.wpe", "lm_head"
    aliases: ClassVar = {
        "hidden_size": "n_embd",
        "num_hidden_layers": "n_layer",
        "num_attention_heads": "n_head",
        "max_position_embeddings": "n_positions",
    }
    fixed: ClassVar = Architecture.fixed | {
        "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "add_cross_attention": (False,),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_embd % self.n_head:
            raise BadInput("`n_head` must divide `n_embd`")

    def layer(self, stored: Module, index: int, norm: Norm) -> Layer:
        width, inner = self.n_embd, self.n_inner or 4 * self.n_embd
        first, second = (stored.affine(name, width, bias=True) for name in ("ln_1", "ln_2"))

        def dense(name: str, outputs: int, inputs: int, before: Affine | None = None) -> Dense:
            weight = stored.take(f"{name}.weight", inputs, outputs).T
            return stored.dense(name, (outputs, inputs), True, before, weight)

        stored.skip("attn.bias", "attn.masked_bias")
        fused = dense("attn.c_attn", 3 * width, width, first)
        query, key, value = (fused.part("qkv"[i], slice(i * width, (i + 1) * width)) for i in range(3))
        heads = Heads(self.n_head, self.n_head, width // self.n_head)
        attention = Attention(index, heads, query, key, value, dense("attn.c_proj", width, width))
        gate, down = dense("mlp.c_fc", inner, width, second), dense("mlp.c_proj", width, inner)
        return Block(norm, attention), Block(norm, Mlp(index, ACTIVATIONS["gelu_new"], gate, None, down))

    def build(self, stored: Module) -> Network:
        body, norm = stored / "transformer", Norm(self.layer_norm_epsilon, centered=True)
        embedding, head = self.embeddings(stored, self.n_embd)
        positions = body.take("wpe.weight", self.n_positions, self.n_embd)
        layers = tuple(self.layer(body / "h" / index, index, norm) for index in range(self.n_layer))
        output = Dense("lm_head", head, before=body.affine("ln_f", self.n_embd, bias=True))
        return Network(embedding, layers, norm, output, self.longest(self.n_positions), positions)
