"""What every architecture shares."""

from typing import ClassVar

import numpy as np

from prover.errors import BadInput
from prover.model.lora import Adapter
from prover.model.network import Affine, Dense, Network
from prover.model.options import Options
from prover.model.tensors import Tensors

# Metadata, and settings of training, generation, storage and other heads.
INERT = """
    _attn_implementation_autoset _name_or_path _num_labels name_or_path model_type transformers_version
    transformers.js_config is_llama_config unsloth_fixed unsloth_version dtype torch_dtype use_cache
    bos_token_id eos_token_id pad_token_id sep_token_id initializer_range gradient_checkpointing
    attention_dropout attn_pdrop embd_pdrop resid_pdrop pretraining_tp chunk_size_feed_forward
    output_attentions output_hidden_states output_past return_dict id2label label2id problem_type
    task_specific_params do_sample max_length max_new_tokens temperature top_k top_p repetition_penalty
    summary_activation summary_first_dropout summary_proj_to_labels summary_type summary_use_proj
""".split()  # noqa: SIM905


class Architecture(Options, frozen=True, kw_only=True):
    """The options of a config.json."""

    tie_word_embeddings: bool = False

    inert: ClassVar = INERT

    def build(self, tensors: Tensors, adapter: Adapter | None) -> Network:
        raise NotImplementedError

    def output(self, tensors: Tensors, embedding: np.ndarray, before: Affine) -> Dense:
        name, weight = "lm_head.weight", embedding
        if not self.tie_word_embeddings:
            weight = tensors.take(name, *embedding.shape)
        elif name in tensors and not np.array_equal(tensors.take(name, *embedding.shape), embedding):
            raise BadInput(
                f"{tensors.origin}: `tie_word_embeddings` is set, but `{name}` is not the embedding"
            )
        return Dense("lm_head", weight, before=before)
