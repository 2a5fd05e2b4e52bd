"""The map of docs/map.md as transformers and PEFT compute it, in one dtype and on one device."""

from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from prover.files.reading import reading
from prover.model.network import Attention, Mixture, Network, records
from prover.model.setting import Setting
from prover.runtime.errors import BadInput

BLOCK = 256  # rows of the vocabulary in one partial sum


class LibraryMap:
    def __init__(self, setting: Setting, dtype: str, device: str) -> None:
        try:
            import torch
            from transformers import AutoModelForCausalLM, logging

            if setting.adapter:
                from peft import PeftModel
        except ImportError as error:
            raise BadInput(f'{error.name} is missing; install the "replay" extra') from error
        self.torch, self.subject = torch, setting.subject
        self.place = {"dtype": getattr(torch, dtype), "device": device}
        with reading(f"cannot compute in {dtype} on the device `{device}`", Exception):
            self.fetch(self.put(np.ones(1)))
        logging.disable_progress_bar()
        with reading(f"transformers cannot load {setting.checkpoint}", Exception):
            options = {"use_safetensors": True, "trust_remote_code": False} | _kernels(setting.network)
            model = AutoModelForCausalLM.from_pretrained(
                setting.checkpoint, dtype=self.place["dtype"], **options
            )
            layers = next(m for m in model.modules() if isinstance(m, torch.nn.ModuleList))
            model = PeftModel.from_pretrained(model, setting.adapter) if setting.adapter else model
        self.model = model.to(device).eval().requires_grad_(False)
        self.embedding = (table := self.model.get_input_embeddings()).weight
        # Gemma scales a row as it leaves the table, and so does not scale `inputs_embeds`.
        self.scale = getattr(table, "embed_scale", 1)
        for steering in self.subject.steering:
            layers[steering.layer].register_forward_hook(
                _adding(self.put(steering.vector.floats() * float(steering.alpha)))
            )
        self.prefix = prefix = self.embedding[self.subject.token_ids].clone()
        if blend := self.subject.blend:
            other = self.embedding[blend.token_id]
            prefix[blend.position] = torch.lerp(prefix[blend.position], other, float(blend.weight))

    def put(self, array: np.ndarray) -> Any:
        return self.torch.tensor(array, **self.place)

    def fetch(self, tensor: Any) -> np.ndarray:
        return tensor.cpu().double().numpy()

    def decoding(self, context: int | None) -> Generator[np.ndarray, int, None]:
        """The logits of each step as float64, given the token of the step before.

        The library keeps the keys and values, as in `generate`, until the context begins to move.
        """
        written: list[int] = []
        x, cache = self.prefix, dict[str, Any]()
        while True:
            cache = dict(
                self.model(inputs_embeds=x[None] * self.scale, use_cache=True, logits_to_keep=1, **cache)
            )
            written.append((yield self.fetch(self._biased(cache.pop("logits")[0, -1]))))
            x = self.embedding[written[-1:]]
            if context and len(written) > context:
                x, cache = self.torch.cat([self.prefix, self.embedding[written[-context:]]]), {}

    def _biased(self, logits: Any) -> Any:
        return logits + self.put(bias.floats()) if (bias := self.subject.logit_bias) else logits

    def step(self, state: np.ndarray, temperature: float) -> tuple[np.ndarray, ...]:
        """As float64: the logits, the next state, and that state by one matrix-vector product."""
        torch, subject, memory = self.torch, self.subject, float(self.subject.memory)
        x = self.put(state).reshape(subject.window, -1)
        inputs = torch.cat([self.prefix, x])[None] * self.scale
        logits = self._biased(
            self.model(inputs_embeds=inputs, use_cache=False, logits_to_keep=1).logits[0, -1]
        )
        # One running sum over the whole vocabulary would drop the unlikely tokens' terms.
        weights = torch.exp((logits - logits.max()) / temperature)
        parts = [w @ rows for w, rows in zip(weights.split(BLOCK), self.embedding.split(BLOCK), strict=True)]
        tokens = (
            torch.stack(parts).sum(0) / weights.sum(),
            torch.softmax(logits / temperature, -1) @ self.embedding,
        )
        states = (torch.cat([x[1:], token[None]]) * (1 - memory) + x * memory for token in tokens)
        return self.fetch(logits), *(self.fetch(state).ravel() for state in states)


def _kernels(network: Network) -> dict[str, str]:
    """The usual attention drops a cap on the scores, and the usual experts lack some dtypes."""
    capped = any(attention.heads.cap for attention in records(network.layers, Attention))
    experts = {"experts_implementation": "eager"} if records(network.layers, Mixture) else {}
    return {"attn_implementation": "eager" if capped else "sdpa"} | experts


def _adding(push: Any) -> Callable[..., Any]:
    return lambda _, __, h: (h[0] + push, *h[1:]) if isinstance(h, tuple) else h + push
