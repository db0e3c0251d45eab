"""Between a model's tokens and text: the patterns that guide it, and what it wrote."""

from collections.abc import Iterable
from typing import Any

import llguidance
import llguidance.hf
from transformers import AutoTokenizer

from forewarn.serving.engines.interface import ModelError


class Speller:
    def __init__(self, folder: str, size: int) -> None:
        tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        self._tokens = llguidance.hf.from_tokenizer(tokenizer, n_vocab=size)
        self.end = self._tokens.eos_token

    def matcher(self, pattern: str) -> llguidance.LLMatcher:
        try:
            grammar = llguidance.LLMatcher.grammar_from_regex(pattern)
        except ValueError as error:
            raise ModelError(f"the pattern is unusable: {error}") from error
        matcher = llguidance.LLMatcher(self._tokens, grammar, log_level=0)
        matcher.compute_bitmask()  # finds a pattern that nothing matches
        if matcher.is_error():
            raise ModelError(f"the pattern is unusable: {matcher.get_error()}")
        return matcher

    def text(self, tokens: Iterable[int]) -> str:
        """From the tokens' bytes, since some tokenisers drop a text's leading space."""
        return self._tokens.decode_str([t for t in tokens if not self._tokens.is_special_token(t)])
