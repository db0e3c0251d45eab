"""Sends recorded runs as fast as the gateway takes them."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import msgspec
from msgspec import structs

from forewarn.client import Client
from forewarn.replay.follower import Display, Follower, Summary
from forewarn.schemas.ids import RunKey
from forewarn.schemas.outcomes import OutcomeFile
from forewarn.schemas.payloads import pack_events
from forewarn.schemas.runs import Run

REQUEST_BYTES = 256 * 2**10
_RUNS_AT_ONCE = 500


async def replay(
    client: Client,
    runs: Iterable[Run],
    display: Display,
    on_bad_run: Callable[[str], None],
    *,
    corrections: OutcomeFile | None = None,
    act: bool = False,
) -> Summary:
    """The outcomes that `corrections` gave are sent also for runs that history has already."""
    follower = Follower(client, display, on_bad_run)
    remaining = _each_once(runs, on_bad_run)

    async def send() -> None:
        while wave := list(itertools.islice(remaining, _RUNS_AT_ONCE)):
            given = {run.key for run in wave if corrections and corrections.has_given(run)}
            new, outcomes = await follower.expect(wave, given)
            marked = (replace(r, start=structs.replace(r.start, backfill=not act)) for r in new)
            events = itertools.chain(*(run.events() for run in marked), outcomes)
            for payload in pack_events(events, REQUEST_BYTES):
                await client.send(payload)

    return await follower.follow(send())


def _each_once(runs: Iterable[Run], on_bad_run: Callable[[str], None]) -> Iterator[Run]:
    """A second run under one id would only become dead letters."""
    seen: dict[RunKey, bytes] = {}
    for run in runs:
        key = run.key
        digest = hashlib.blake2b(msgspec.json.encode(run), digest_size=8).digest()
        if key not in seen:
            seen[key] = digest
            yield run
        elif seen[key] != digest:
            on_bad_run(f"two different runs have the run_id {key[1]!r}: only the first was sent")
