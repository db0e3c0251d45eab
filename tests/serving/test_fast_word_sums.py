"""The tally of many texts at once equals that of each text's set of words."""

import random
from zlib import crc32

import pytest

from forewarn.serving.fast.text import words
from forewarn.serving.fast.word_sums import WordSums


class Values(dict[bytes, int]):
    def __init__(self, seed: int) -> None:
        self.seed = seed

    def __missing__(self, word: bytes) -> int:
        return crc32(word, self.seed) % 2**29 - 2**28


FIELDS = [Values(seed) for seed in range(3)]


def check(tally: WordSums, texts: list[str]) -> None:
    found = [words(text) for text in texts]
    sums = [sum(FIELDS[n % 3][word] for word in some) for n, some in enumerate(found)]
    assert tally.of(texts) == ([len(some) for some in found], sums)


@pytest.mark.parametrize("rows", [0, 1, 12, 256, 600])
def test_new_known_and_displaced_words_count_once_in_each_text(rows: int) -> None:
    chance, tally = random.Random(rows), WordSums(FIELDS)
    vocabulary = [
        "".join(chance.choices("abcD7é窯\0-", k=chance.randrange(20))) for _ in range(9_000)
    ]
    vocabulary += ["a" * length + last for length in range(20) for last in "ab"] * 100
    for _ in range(3):
        sizes = chance.choices([0, 1, 30], k=3 * rows)
        check(tally, [" ".join(chance.choices(vocabulary, k=size) * 2) for size in sizes])


def test_texts_without_any_word() -> None:
    check(WordSums(FIELDS), ["", " ", "--"] * 50)
