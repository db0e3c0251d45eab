"""Text as a model gets it. Pieces are bytes, and join without being read again."""

import json
from typing import Protocol

import numpy as np

from forewarn.serving.extras import needs_extra


class Codec(Protocol):
    width: int
    """Bytes for each token."""

    def encode(self, text: str) -> bytes: ...


class Utf8:
    """For a server whose tokeniser we lack. English takes about 4 bytes a token, and JSON 3."""

    width = 2

    def encode(self, text: str) -> bytes:
        return text.encode(errors="replace")


class TokenIds:
    width = np.dtype(np.int32).itemsize

    def __init__(self, stored: bytes) -> None:
        with needs_extra("judge"):
            from tokenizers import Tokenizer

        fields = json.loads(stored) | {"truncation": None, "padding": None}
        self._markup = Tokenizer.from_str(json.dumps(fields))
        self._text = Tokenizer.from_str(json.dumps(fields | {"added_tokens": []}))

    def encode(self, text: str) -> bytes:
        """Whatever the text holds, no chat token comes of it."""
        ids = self._text.encode(
            text.encode(errors="replace").decode(), add_special_tokens=False
        ).ids
        return np.array(ids, np.int32).tobytes()

    def encode_markup(self, text: str) -> bytes:
        """For text that is no user's: the chat template, the system prompt and the reply."""
        return np.array(self._markup.encode(text, add_special_tokens=False).ids, np.int32).tobytes()
