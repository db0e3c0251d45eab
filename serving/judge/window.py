"""The part of a run that fits the model's context. Each step is rendered and encoded once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from forewarn.schemas.events import Step
from forewarn.serving.judge.codecs import Codec
from forewarn.serving.judge.styles import Style
from forewarn.serving.judge.text import agent_of

STEP_TOKENS = 2_048
# Chat markup, the question, and the note on dropped steps.
_SPARE_TOKENS = 128
_LEAST_ROOM = 384
# What stays after a jump is encoded again. Keeping a quarter makes that a third more in all.
_KEPT = 1 / 4
_CHARACTERS_PER_TOKEN = 6


class Entry(NamedTuple):
    step: int
    agent: str
    piece: bytes


class Window(NamedTuple):
    head: bytes
    """The task and the instructions, which are never dropped."""
    entries: tuple[Entry, ...] = ()
    size: int = 0
    """The bytes of the entries."""
    dropped: int = 0

    @property
    def agents(self) -> dict[int, str]:
        """The steps that the model may blame."""
        last = self.entries[-1].step
        return {entry.step: entry.agent for entry in self.entries if entry.step <= last}


class Windows:
    """Makes windows. They depend on the run alone, so a rebuilt one is the same."""

    def __init__(self, style: Style, codec: Codec, system_prompt: str, context: int) -> None:
        self._style = style
        self._codec = codec
        fixed = len(codec.encode(system_prompt + style.header(0, 0))) // codec.width
        room = context - fixed - style.reply_tokens - _SPARE_TOKENS
        if room < _LEAST_ROOM:
            raise ValueError(
                f"a context of {context:,} tokens leaves a run no room beside a system prompt of "
                f"about {fixed:,}"
            )
        self._room = room * codec.width
        self._step_room = min(STEP_TOKENS * codec.width, self._room // 4)

    def begin(self, task: str, instructions: str) -> Window:
        return Window(self._fit(partial(self._style.head, task, instructions), self._room // 2))

    def extend(self, window: Window, step: Step) -> Window:
        piece = self._fit(partial(self._style.step, step), self._step_room)
        entries = (*window.entries, Entry(step.step, agent_of(step), piece))
        size, first = window.size + len(piece), 0
        if size > (room := self._room - len(window.head)):
            while size > _KEPT * room and first < len(entries) - 1:
                size -= len(entries[first].piece)
                first += 1
        return Window(window.head, entries[first:], size, window.dropped + first)

    def message(self, window: Window) -> bytes:
        """The user's message, without its question."""
        header = self._style.header(window.entries[-1].step, window.dropped)
        pieces = (entry.piece for entry in window.entries)
        return b"".join([window.head, self._codec.encode(header), *pieces])

    def _fit(self, render: Callable[[int], str], room: int) -> bytes:
        """Cuts the longest texts until the whole fits."""
        most = _CHARACTERS_PER_TOKEN * room // self._codec.width
        while len(piece := self._codec.encode(render(most))) > room and most:
            most = int(most * min(0.9, room / len(piece)))
        return piece
