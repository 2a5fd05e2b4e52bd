"""What the architectures with a rotation share, and Llama's layer, which most of them vary."""

from dataclasses import replace
from typing import ClassVar

from prover.model.activations import ACTIVATIONS, Activation
from prover.model.architectures.base import Architecture
from prover.model.modules import Module
from prover.model.network import Affine, Attention, Block, Dense, Heads, Layer, Mixture, Mlp, Network, Normed
from prover.model.norms import Norm
from prover.model.options import Positive, Share, Size, switched_off
from prover.model.rotary import ROTARIES, Rotary, Table, read_rotary
from prover.runtime.errors import BadInput


class Decoder(Architecture, frozen=True, kw_only=True):
    """A subclass gives `norm` and `layer`, and overrides whatever else differs."""

    vocab_size: Size = 32000
    hidden_size: Size = 4096
    intermediate_size: Size = 11008
    num_hidden_layers: Size = 32
    num_attention_heads: Size = 32
    num_key_value_heads: Size | None = None
    hidden_act: str = "silu"  # a subclass limits it
    head_dim: Size | None = None
    max_position_embeddings: Size = 2048
    rope_theta: Positive | None = None
    partial_rotary_factor: Share | None = None
    original_max_position_embeddings: Positive | None = None
    rope_scaling: Table | None = None
    rope_parameters: Table | None = None

    root: ClassVar[str] = "model."
    tables: ClassVar[tuple[str, ...]] = "model.embed_tokens", "lm_head"
    final_norm: ClassVar[str] = "norm"
    rope_types: ClassVar[tuple[str, ...]] = tuple(ROTARIES)
    rope_defaults: ClassVar[Table] = {}  # only a family that has a partial_rotary_factor here reads one
    fixed: ClassVar = Architecture.fixed | switched_off("default_theta default_rope_type _rope_type_labels")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_attention_heads % self.groups():
            raise BadInput("`num_key_value_heads` must divide `num_attention_heads`")
        if self.layer_types is not None and len(self.layer_types) != self.num_hidden_layers:
            raise BadInput("`layer_types` must have one entry for each layer")
        self.rotary()  # so that a bad option is refused before the weights are fetched

    def norm(self) -> Norm:
        raise NotImplementedError

    def layer(self, stored: Module, index: int) -> Layer:
        raise NotImplementedError

    def activation(self) -> Activation:
        return ACTIVATIONS[self.hidden_act]

    def groups(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    def rotary(self) -> Rotary:
        keys = "rope_theta", "partial_rotary_factor", "original_max_position_embeddings"
        outer = {key: getattr(self, key) for key in keys}
        return self.rotary_from(outer, self.rope_scaling, self.rope_parameters)

    def rotary_from(self, outer: Table, old: Table | None, new: Table | None, **defaults: float) -> Rotary:
        contexts = "max_position_embeddings", "original_max_position_embeddings"
        known = dict.fromkeys(contexts, self.max_position_embeddings) | self.rope_defaults | defaults
        rotary = read_rotary(outer, old or {}, new or {}, known, self.rope_types)
        if rotary.partial_rotary_factor != 1 and "partial_rotary_factor" not in known:
            raise BadInput("the option `partial_rotary_factor` is not supported for this `model_type`")
        rotary.check(self.head_size())
        return rotary

    def heads(self, layer: int) -> Heads:
        sizes = self.num_attention_heads, self.groups(), self.head_size()
        return Heads(*sizes, self.rotary(), self.lookback(layer))

    def gain(self, stored: Module, name: str, size: int | None = None, repeats: int = 1) -> Affine:
        return stored.affine(name, size or self.hidden_size, self.norm().centered, repeats)

    def normed(self, dense: Dense, stored: Module, name: str, each_head: bool = False) -> Normed:
        """`dense`, followed by the norm `name` of its whole output or of each head."""
        if not each_head:
            return Normed(dense, self.norm(), self.gain(stored, name, len(dense.weight)))
        size = self.head_size()
        gain = self.gain(stored, name, size, len(dense.weight) // size)
        return Normed(dense, replace(self.norm(), size=size), gain)

    def projections(self, stored: Module, before: Affine | None, bias: bool) -> tuple[Dense, Dense, Dense]:
        """The modules q_proj, k_proj and v_proj."""
        counts = self.num_attention_heads, self.groups(), self.groups()
        query, key, value = (
            stored.dense(f"{part}_proj", (count * self.head_size(), self.hidden_size), bias, before)
            for part, count in zip("qkv", counts, strict=True)
        )
        return query, key, value

    def attention_output(self, stored: Module, name: str, bias: bool) -> Dense:
        return stored.dense(name, (self.hidden_size, self.num_attention_heads * self.head_size()), bias)

    def build(self, stored: Module) -> Network:
        embedding, head = self.embeddings(stored, self.hidden_size)
        body, layers = replace(stored, prefix=self.root), []
        body.skip("rotary_emb.inv_freq")
        for index in range(self.num_hidden_layers):
            body.skip(f"layers.{index}.self_attn.rotary_emb.inv_freq")
            layers.append(self.layer(body / "layers" / index, index))
        output = Dense("lm_head", head, before=self.gain(body, self.final_norm))
        longest = self.longest(self.rotary().longest(self.max_position_embeddings))
        return Network(embedding, tuple(layers), self.norm(), output, longest)


class LlamaLayout(Decoder, frozen=True, kw_only=True):
    """h += Attn(RMS(h)); h += MLP(RMS(h)), with grouped heads and a gated MLP."""

    rms_norm_eps: Positive = 1e-6

    fixed: ClassVar = Decoder.fixed | {"hidden_act": ("silu", "swish")}

    def norm(self) -> Norm:
        return Norm(self.rms_norm_eps)

    def has_bias(self, part: str) -> bool:
        """For the part "qkv", "o" or "mlp". A family that reads an option for it has that field."""
        return getattr(self, "mlp_bias" if part == "mlp" else "attention_bias", False)

    def queries_or_keys(self, dense: Dense, stored: Module, norm: str) -> Dense | Normed:
        """The projection, with its norm if the family has one."""
        return dense

    def attention(self, stored: Module, index: int, before: Affine | None) -> Attention:
        query, key, value = self.projections(stored, before, self.has_bias("qkv"))
        queries = self.queries_or_keys(query, stored, "q_norm")
        keys = self.queries_or_keys(key, stored, "k_norm")
        output = self.attention_output(stored, "o_proj", self.has_bias("o"))
        return Attention(index, self.heads(index), queries, keys, value, output)

    def gated(self, stored: Module, index: int, before: Affine | None, inner: int) -> Mlp:
        width, bias = self.hidden_size, self.has_bias("mlp")
        gate, up = (stored.dense(f"{part}_proj", (inner, width), bias, before) for part in ("gate", "up"))
        return Mlp(index, self.activation(), gate, up, stored.dense("down_proj", (width, inner), bias))

    def mlp(self, stored: Module, index: int, before: Affine) -> Mlp | Mixture:
        return self.gated(stored, index, before, self.intermediate_size)

    def layer(self, stored: Module, index: int) -> Layer:
        attention = self.attention(stored / "self_attn", index, self.gain(stored, "input_layernorm"))
        mlp = self.mlp(stored / "mlp", index, self.gain(stored, "post_attention_layernorm"))
        return Block(self.norm(), attention), Block(self.norm(), mlp)

    def ending_in_norms(self, stored: Module, attention: Attention, mlp: Mlp) -> tuple[Attention, Mlp]:
        """The two bodies of a layer, each followed by its norm."""
        assert isinstance(attention.output, Dense) and isinstance(mlp.output, Dense)
        return (
            replace(attention, output=self.normed(attention.output, stored, "post_attention_layernorm")),
            replace(mlp, output=self.normed(mlp.output, stored, "post_feedforward_layernorm")),
        )
