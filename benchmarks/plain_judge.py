"""The judge's peer, and a model to time at a real one's size."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen2Config
from transformers.utils.logging import disable_progress_bar

from forewarn.serving.engines.interface import Tokens

GENERATED = 64
QWEN_7B: dict[str, Any] = {
    "vocab_size": 152_064,
    "hidden_size": 3_584,
    "intermediate_size": 18_944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "max_position_embeddings": 32_768,
}
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_MODELS: Any = AutoModelForCausalLM


class Rates(NamedTuple):
    """In steps a second."""

    with_text: float
    encoding_alone: float


class _Clock:
    """A streamer: it is handed the prompt, and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def plain_loop(folder: Path, prompts: Sequence[Tokens]) -> Rates:
    """Stock transformers, one prompt at a time: it encodes all of it, and then generates."""
    disable_progress_bar()  # type: ignore[no-untyped-call]
    dtype = "auto" if _DEVICE == "cuda" else "float32"
    model = _MODELS.from_pretrained(folder, dtype=dtype, device_map=_DEVICE)
    whole = first = 0.0
    for number, prompt in enumerate([prompts[0][:64], *prompts]):
        ids, clock = torch.tensor(prompt[None], dtype=torch.long, device=_DEVICE), _Clock()
        model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            min_new_tokens=GENERATED,
            max_new_tokens=GENERATED,
            streamer=clock,
        )
        if number:  # the first one warms up
            first += clock.times[1] - clock.times[0]
            whole += clock.times[-1] - clock.times[0]
    del model
    torch.cuda.empty_cache()
    return Rates(len(prompts) / whole, len(prompts) / first)


def random_model(tokenizer: Path, shape: dict[str, Any], out: Path) -> None:
    """Its weights are random, which serves for timing."""
    words: Any = AutoTokenizer.from_pretrained(tokenizer)
    config = Qwen2Config(**shape, eos_token_id=words.eos_token_id)
    with torch.device(_DEVICE):
        _MODELS.from_config(config, dtype=torch.bfloat16).save_pretrained(out)
    words.save_pretrained(out)
    torch.cuda.empty_cache()
