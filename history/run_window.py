"""One attempt as a page shows it: some of its steps, cut short, and an outline of the whole."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from forewarn.history.alarm_list import ListedAlarm, completed, find_alarms
from forewarn.history.paging import among, clipped, literal, select, standing
from forewarn.history.pauses import Pause, open_pauses
from forewarn.history.run_report import StoredOutcome, Usage
from forewarn.history.store import History
from forewarn.schemas import limits
from forewarn.schemas.fields import DEFAULT_FLEET, AttemptNumber, Fleet, Name, Phase, StepNumber
from forewarn.schemas.ids import RunKey, alarm_origin
from forewarn.schemas.records import Intervention, Verdict
from forewarn.schemas.usage import USAGE

STEPS = 50
CHARACTERS = 1_500
POINTS = 500
LISTED = 50
"""Of the attempts and the pauses. Of alarms it is twice that, so that each pause has its own."""
SUB_RUNS = 12

TEXTS = ("thought", "message", "arguments", "result", "error")


class Place(Struct, kw_only=True):
    """`whole` names a step whose texts are not cut, or with -1 the task and the instructions."""

    id: Name
    fleet: Fleet = DEFAULT_FLEET
    attempt: AttemptNumber | None = None
    first: StepNumber = 0
    whole: Annotated[int, Meta(ge=-1, lt=limits.STEPS_PER_RUN)] | None = None


class Outline(Struct, kw_only=True):
    attempt: int
    began: datetime
    steps: int
    last_step: int


class Opening(Struct, kw_only=True):
    task: str = ""
    instructions: str = ""
    from_step: int = 0
    tags: dict[str, str] = {}
    agent_version: str | None = None
    group: str | None = None
    parent_run_id: str | None = None
    model: str | None = None
    cut: bool = False


class ShownStep(Struct, kw_only=True):
    step: int
    time: datetime
    phase: Phase
    agent: str | None
    role: str
    tool: str | None
    thought: str | None
    message: str | None
    arguments: str | None
    result: str | None
    error: str | None
    cut: bool


class Call(Struct, kw_only=True):
    """A step that has come to the gate, and has no result yet."""

    attempt: int
    step: int
    tool: str | None
    text: str
    """The start of its arguments, or else of its message."""


class Point(Struct, kw_only=True):
    """The highest score of one check or, in a long run, of several steps' from `step` on."""

    step: int
    phase: Phase
    score: float | None
    alarm: bool
    bundles: list[str]
    calibrated: bool


class OutcomeBasis(Struct):
    """What a new outcome is checked against. `agent` took the step that it names."""

    outcome: StoredOutcome | None
    steps: int
    """Those that it took over from an earlier attempt too."""
    agent: str | None


class RunWindow(Struct, kw_only=True):
    fleet: str
    run_id: str
    outline: Outline
    attempts: list[Outline]
    opening: Opening
    usage: Usage
    status: str | None
    outcome: StoredOutcome | None
    steps: list[ShownStep]
    next_step: int | None
    verdicts: list[Verdict]
    points: list[Point]
    steps_per_point: int
    alarms: list[ListedAlarm]
    pauses: list[Pause]
    """Of all attempts, since each holds the whole run. So does a stop."""
    held: dict[str, Call]
    """By alarm, the call that its pause holds, once one has come."""
    stop: list[Intervention]
    """The run's first stop, and then what came of it."""
    is_open: bool
    """The latest attempt has no `end`."""
    sub_runs: list[str]


def run_window(history: History, place: Place) -> RunWindow | None:
    """Of the latest attempt, unless the place names one."""
    fleet = f"fleet = {literal(place.fleet)}"
    run = f"{fleet} AND run_id = {literal(place.id)}"
    nearest = "attempt DESC" if place.attempt is None else f"abs(attempt - {place.attempt})"
    attempts = select(
        history,
        Outline,
        "SELECT attempt, began, length(a.steps) AS steps, arrayMax(a.steps) AS last_step"
        f" FROM private_attempts AS a FINAL WHERE {run} AND began IS NOT NULL"
        f" ORDER BY {nearest} LIMIT {LISTED}",
    )
    if not attempts or place.attempt not in (None, attempts[0].attempt):
        return None
    outline = attempts[0]
    here = f"{run} AND attempt = {outline.attempt}"
    steps = _steps(history, here, place)
    shown = f"BETWEEN {place.first} AND {steps[:STEPS][-1].step if steps else place.first}"
    pauses = open_pauses(history, run)[:LISTED]
    urgent = f"{among('id', ((p.alarm_id,) for p in pauses))} OR blamed_step {shown}"
    alarms = find_alarms(history, here, f"if({urgent}, 0, 1), step, id", 2 * LISTED)
    ends = select(history, dict[str, str], f"SELECT status FROM private_ends FINAL WHERE {here}")
    (latest,) = select(
        history,
        dict[str, int],
        "SELECT argMax(ended, (attempt, ended)) AS over FROM private_attempts"
        f" WHERE {run} AND began IS NOT NULL",
    )
    outcomes = select(history, StoredOutcome, f"SELECT * FROM outcomes WHERE {here}")
    children = select(
        history,
        dict[str, str],
        f"SELECT DISTINCT run_id FROM private_starts WHERE {fleet}"
        f" AND parent_run_id = {literal(place.id)} ORDER BY run_id LIMIT {SUB_RUNS + 1}",
    )
    sums = ", ".join(f"sum(s.{name}) AS {name}" for name in USAGE)
    (usage,) = select(history, Usage, f"SELECT {sums} FROM steps AS s WHERE {here}")
    width = outline.last_step // POINTS + 1
    return RunWindow(
        fleet=place.fleet,
        run_id=place.id,
        outline=outline,
        attempts=sorted(attempts, key=lambda attempt: attempt.attempt),
        opening=_opening(history, run, outline.attempt, place.whole == -1),
        usage=usage,
        status=ends[0]["status"] if ends else None,
        outcome=outcomes[0] if outcomes else None,
        steps=steps[:STEPS],
        next_step=steps[STEPS].step if steps[STEPS:] else None,
        verdicts=select(
            history,
            Verdict,
            f"SELECT * FROM verdicts WHERE {here} AND step {shown} ORDER BY step, phase DESC"
            f" LIMIT {10 * STEPS}",
        ),
        points=_points(history, here, width),
        steps_per_point=width,
        alarms=sorted(completed(history, alarms, pauses), key=lambda alarm: alarm.step),
        pauses=pauses,
        held=_held(history, run, pauses) if pauses else {},
        stop=_stop(history, run),
        is_open=not latest["over"],
        sub_runs=[child["run_id"] for child in children],
    )


def outcome_basis(history: History, key: RunKey, step: int | None) -> OutcomeBasis | None:
    """None if history has no such attempt."""
    run, here = among("fleet, run_id", [key[:2]]), among("fleet, run_id, attempt", [key])
    ends = select(
        history,
        dict[str, int],
        f"SELECT greatest((SELECT max(from_step) FROM private_starts WHERE {here}),"
        " arrayMax(arrayMap(number -> number + 1, a.steps))) AS count"
        f" FROM private_attempts AS a FINAL WHERE {here}",
    )
    if not ends:
        return None
    outcomes = select(history, StoredOutcome, f"SELECT * FROM outcomes WHERE {here}")
    takers = select(  # an attempt has the earlier one's steps before its `from_step`
        history,
        dict[str, str | None],
        f"SELECT agent FROM private_steps FINAL WHERE {run} AND attempt <= {key[2]}"
        f" AND step = {'NULL' if step is None else step} ORDER BY attempt DESC LIMIT 1",
    )
    agent = takers[0]["agent"] if takers else None
    return OutcomeBasis(next(iter(outcomes), None), ends[0]["count"], agent)


def _held(history: History, run: str, pauses: list[Pause]) -> dict[str, Call]:
    """An alarm on a step that is done holds the next call, and not its own."""
    text = clipped("coalesce(arguments, message, '')", CHARACTERS)
    calls = select(
        history,
        Call,
        f"SELECT attempt, step, tool, {text} AS text FROM private_steps FINAL"
        f" WHERE {run} AND phase = 'pending' ORDER BY attempt DESC, step DESC LIMIT {POINTS}",
    )
    held = {}
    for pause in pauses:
        raised = pause.attempt, origin.step if (origin := alarm_origin(pause.alarm_id)) else 0
        if waiting := [call for call in calls if (call.attempt, call.step) >= raised]:
            held[pause.alarm_id] = waiting[-1]
    return held


def _stop(history: History, run: str) -> list[Intervention]:
    stops = standing("private_interventions_by_run", f"{run} AND action = 'stop'")
    found = select(
        history,
        Intervention,
        f"SELECT * FROM ({stops}) WHERE ifNull(mode, '') != 'shadow'"
        f" ORDER BY state != 'requested', time, id LIMIT {LISTED}",
    )
    if not found or found[0].state != "requested":
        return []
    return [one for one in found if one.alarm_id == found[0].alarm_id]


def _texts(names: tuple[str, ...], whole: str) -> str:
    """SQL for these columns of `source`, cut unless `whole` holds, and for whether any was."""
    columns = (
        f"if({whole}, source.{name}, {clipped(f'source.{name}', CHARACTERS)}) AS {name}"
        for name in names
    )
    lengths = ", ".join(f"ifNull(lengthUTF8(source.{name}), 0)" for name in names)
    cut = f"toBool(NOT ({whole}) AND greatest({lengths}) > {CHARACTERS}) AS cut"
    return f"{', '.join(columns)}, {cut}"


def _opening(history: History, run: str, attempt: int, whole: bool) -> Opening:
    source = (
        f"SELECT attempt, from_step, tags, agent_version, `group`, parent_run_id, model,"
        f" {_texts(('task', 'instructions'), str(int(whole)))}"
        f" FROM private_starts AS source FINAL WHERE {run}"
    )
    opening = next(iter(select(history, Opening, f"{source} AND attempt = {attempt}")), Opening())
    if attempt and not opening.task:  # a rollback's `start` need not repeat it
        latest = f"AND attempt < {attempt} AND source.task != '' ORDER BY attempt DESC LIMIT 1"
        for earlier in select(history, Opening, f"{source} {latest}"):
            opening.task, opening.cut = earlier.task, opening.cut or earlier.cut
            opening.instructions = opening.instructions or earlier.instructions
    return opening


def _steps(history: History, here: str, place: Place) -> list[ShownStep]:
    """One more than a page, if there is one. Their numbers come first, so no other text is read."""
    whole = "0" if place.whole is None else f"step = {place.whole}"
    return select(
        history,
        ShownStep,
        f"SELECT step, time, phase, agent, role, tool, {_texts(TEXTS, whole)}"
        f" FROM private_steps AS source FINAL WHERE {here} AND step IN ("
        f"SELECT DISTINCT step FROM private_steps WHERE {here} AND step >= {place.first}"
        f" ORDER BY step LIMIT {STEPS + 1}) ORDER BY step",
    )


def _points(history: History, here: str, width: int) -> list[Point]:
    phase = "v.phase" if width == 1 else "'done'"
    return select(
        history,
        Point,
        f"SELECT intDiv(v.step, {width}) * {width} AS step, {phase} AS phase,"
        " max(v.score) AS score, toBool(max(status = 'alarm')) AS alarm,"
        " groupUniqArray(bundle) AS bundles, min(v.calibrated) AS calibrated"
        f" FROM verdicts AS v WHERE {here} GROUP BY step, phase ORDER BY step, phase DESC",
    )
