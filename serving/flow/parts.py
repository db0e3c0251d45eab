"""A step as the short texts that the encoder reads: its words, its call and its result."""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forewarn.schemas.events import Step
from forewarn.serving.fast.text import clip, view

Floats = NDArray[np.float32]

_CHARACTERS = 360
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


class Kind(IntEnum):
    """In the order in which they happen. Only the result is unknown at the gate."""

    WORDS = 0
    CALL = 1
    RESULT = 2


class Part(NamedTuple):
    kind: Kind
    text: str


class PathPoint(NamedTuple):
    """An encoded part: one point on a run's path."""

    kind: Kind
    vector: Floats


def parts_of(step: Step) -> list[Part]:
    words = "\n".join(view(text) for text in (step.thought, step.message) if text)
    call = f"{step.tool or ''} {view(step.arguments)}".strip()
    parts = [Part(kind, tidy(t)) for kind, t in ((Kind.WORDS, words), (Kind.CALL, call)) if t]
    if step.phase == "done" and ((result := result_of(step)) or call):
        parts.append(Part(Kind.RESULT, tidy(result)))
    return parts


def result_of(step: Step) -> str:
    result = view(step.result)
    if not step.error:
        return result
    return f"error: {'' if step.error is True else view(step.error)} {result}"


def tidy(text: str) -> str:
    """Head and tail. Of a number it keeps only whether it is zero, as a new price or id is no
    news and an exit code is.
    """
    line = " ".join(clip(text, _CHARACTERS).encode(errors="replace").decode().split())
    return _NUMBER.sub(lambda number: "1" if number[0].strip("0.,") else "0", line)
