"""A sentence encoder in ONNX."""

import functools
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from forewarn.serving.extras import needs_extra
from forewarn.serving.flow.parts import Floats, Part, PathPoint

_HEAD_TOKENS, _TAIL_TOKENS = 64, 32
_FATAL = 4


class Encoder:
    """Runs each text alone, since padding and a quantised model's scales would tie a vector to its
    batch. Any thread may call it.
    """

    def __init__(self, model: Path, tokenizer: Path, remembered: int = 4_096) -> None:
        with needs_extra("flow"):
            import onnxruntime
            from tokenizers import Tokenizer

        self.model_file, self.tokenizer_file = model, tokenizer
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, _FATAL
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = {node.name for node in self._session.get_inputs()}
        # A gated call comes again with its result, and tools often give the same answer.
        self.encode = functools.lru_cache(remembered)(self._encode)
        self.width = len(self.encode(""))

    def knots(self, parts: Iterable[Part]) -> list[PathPoint]:
        return [PathPoint(kind, self.encode(text)) for kind, text in parts]

    def _encode(self, text: str) -> Floats:
        """The mean of the tokens' vectors, with length 1."""
        tokens = self._tokenizer.encode(text).ids or [0]
        if len(tokens) > _HEAD_TOKENS + _TAIL_TOKENS:
            tokens = tokens[:_HEAD_TOKENS] + tokens[-_TAIL_TOKENS:]
        ids = np.array([tokens], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        output = self._session.run(None, {k: v for k, v in feed.items() if k in self._inputs})[0]
        mean = output.reshape(-1, output.shape[-1]).mean(axis=0, dtype=np.float32)
        vector: Floats = mean / np.linalg.norm(mean)
        return vector
