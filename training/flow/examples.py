"""A bounded sample of successful runs, and its vectors."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from forewarn.schemas.runs import Run
from forewarn.serving.flow.encoder import Encoder
from forewarn.serving.flow.model import Follower
from forewarn.serving.flow.parts import Floats, Part, PathPoint, parts_of, tidy
from forewarn.training.progress import Progress, tracked

MOST_STEPS = 10_000
MOST_STEPS_OF_A_RUN = 200


class Texts(NamedTuple):
    group: str
    task: str
    steps: list[list[Part]]


class Example(NamedTuple):
    group: str
    task: Floats
    steps: list[list[PathPoint]]


def sample(runs: Iterable[Run], seed: int, progress: Progress) -> tuple[list[Texts], int]:
    """The runs that come first by a hash, whatever their order, and how many there were.

    Runs in which no step has any content are left out.
    """
    kept: list[tuple[int, Texts]] = []
    steps, total, cut_off = 0, 0, -1
    for run in tracked(runs, progress, "Reading successful runs"):
        parts = [parts_of(step) for step in run.steps[:MOST_STEPS_OF_A_RUN]]
        if not any(parts):
            continue
        total += 1
        rank = int.from_bytes(hashlib.sha256(ascii((seed, run.key)).encode()).digest()[:8])
        if rank > cut_off:
            group = hashlib.sha256(run.group.encode(errors="replace")).hexdigest()  # may be a task
            heapq.heappush(kept, (rank, Texts(group, tidy(run.start.task), parts)))
            steps += len(parts)
        while steps > MOST_STEPS:
            cut_off, dropped = heapq.heappop(kept)
            steps -= len(dropped.steps)
    return [texts for _, texts in sorted(kept)], total


def encode(encoder: Encoder, runs: Sequence[Texts], progress: Progress) -> list[Example]:
    return [
        Example(run.group, encoder.encode(run.task), [encoder.knots(parts) for parts in run.steps])
        for run in tracked(runs, progress, "Encoding runs", len(runs))
    ]


def knots_of(examples: Iterable[Example]) -> list[PathPoint]:
    return [knot for example in examples for step in example.steps for knot in step]


def walk(follower: Follower, example: Example) -> Iterator[tuple[list[PathPoint], list[Floats]]]:
    """Each step's knots and their residuals, as the auditor finds them."""
    track = follower.begin(example.task)
    for index, knots in enumerate(example.steps):
        residuals, track = follower.follow(track, index, knots)
        yield knots, residuals
