"""Gives a new attempt the prefix that it takes over, from the earlier attempts in the log."""

from msgspec.structs import replace

from forewarn.schemas.events import Start, Step
from forewarn.schemas.topics import run_key
from forewarn.serving.prefix import Prefix
from forewarn.streams.worker.checkpoints import Log
from forewarn.streams.worker.equipment import Equipment
from forewarn.streams.worker.run import Inherit, Run
from forewarn.streams.worker.screen import is_blank

INHERITED_BYTES = 64 * 2**20


async def inherit(run: Run, work: Inherit, kit: Equipment) -> None:
    """A worker keeps no step's text, so it reads them again. The auditor scores none."""
    heir, key = work.start, run_key(work.start.fleet, work.start.run_id)
    starts: dict[int, Start] = {}
    steps: dict[tuple[int, int], Step] = {}
    size = 0
    carried = work.checkpoint is not None and work.offsets.start < work.checkpoint.steps
    log = await Log.open(kit, work.partition, work.checkpoint if carried else None)
    async for record in log.steps(work.offsets.start, work.offsets.stop):
        if record.key != key and heir.run_id.encode() not in record.value:
            continue
        if (size := size + len(record.value)) > INHERITED_BYTES:
            break
        for event in kit.screen.read(record)[0]:
            if (event.fleet, event.run_id) != (heir.fleet, heir.run_id):
                continue
            if isinstance(event, Start):
                starts.setdefault(event.attempt, event)
            elif isinstance(event, Step) and event.phase == "done" and not is_blank(event):
                steps.setdefault((event.attempt, event.step), event)

    if (parent := starts.get(heir.attempt - 1)) is not None:
        heir = replace(
            heir,
            task=heir.task or parent.task,
            instructions=heir.instructions or parent.instructions,
        )
    # Each attempt gives its steps from where it left the one before.
    taken: list[Step | None] = []
    attempt, end = heir.attempt, heir.from_step
    while end and (attempt := attempt - 1) >= 0:
        first = min(end, starts[attempt].from_step) if attempt in starts else 0
        taken[:0] = [steps.get((attempt, number)) for number in range(first, end)]
        end = first
    prefix = Prefix(run.bundle, heir)
    prefix.inherit([step for step in taken if step], whole=not end and None not in taken)
    run.begin(prefix)
