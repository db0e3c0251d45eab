"""The list routes, over a history that began before their indexes did."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import jsonschema
import pytest
from msgspec.structs import replace

from forewarn.history.migrate import MIGRATIONS, migrate
from forewarn.history.query import query
from forewarn.history.store import History
from tests.support.processes import json_lines
from tests.support.runs import event
from tests.support.site import alarm, answer, dead_letter, description, serving, verdict, write

BEGAN = datetime(2026, 3, 1, tzinfo=UTC)
PAUSED = ["r10", "r09", "r08", "r00"]


def records(number):
    """Runs begin in pairs, a minute apart. Each has an alarm, and its own fate."""
    time = BEGAN + timedelta(minutes=number // 2)
    run = {"run_id": f"r{number:02}", "fleet": "ab"[number % 2], "time": time.isoformat()}
    step = event("step", **run, step=0, agent=f"agent{number % 3}", tool=f"tool{number % 4}")
    raised, later = alarm(step), time + timedelta(seconds=number + 1)
    other = replace(raised, id="another")
    fates = {
        0: [],
        1: [answer(raised, "pause", "expired")],
        2: [answer(other, "stop")],
        3: [answer(other, "rollback")],
        4: [answer(raised, "warn", time=later + timedelta(seconds=1))],
        8: [answer(raised, "warn")],
        9: [answer(raised, "stop", mode="shadow")],
        10: [answer(other, "resume"), answer(raised, "resume", "enforced")],
    }
    items = [step, verdict(step, 0.5), raised, answer(raised, "pause", time=later)]
    items += fates.get(number, [answer(raised, "resume", time=later)])
    if number != 11:
        tags = {"job": str(number % 5)} if number else ["a=b"]
        parent = "r00" if number == 7 else None
        items.append(event("start", **run, task=f"Täsk {number}", tags=tags, parent_run_id=parent))
    if number < 4:
        items += [event("end", **run), event("outcome", **run, success=number < 3)]
    return [*items, dead_letter(f"d{number:02}", time=time, value=b"\xff" + b"x" * 3_000)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, earlier = tmp_path_factory.mktemp("lists"), tmp_path_factory.mktemp("migrations")
    for path in MIGRATIONS.glob("000[1-4]_*.sql"):
        shutil.copy(path, earlier)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("forewarn.history.store.migrate", lambda c, **_: migrate(c, earlier))
        history = History.in_folder(folder)
    with history, serving(history, None) as served:
        write(history, *(item for number in range(9) for item in records(number)))
        with history.client(readonly=False) as client:
            migrate(client)
            write(history, *(item for number in range(6, 12) for item in records(number)))
            client.command("TRUNCATE TABLE private_migrations")
            migrate(client)
        # Delivered again, as by a worker that took over: later copies, which do not stand.
        write(history, *(replace(records(n)[2], time=datetime.now(UTC)) for n in range(5)))
        yield served


def walk(site, path, **params):
    schema = description()["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]
    items = []
    while True:
        page = json.loads(site.page(path, **params))
        jsonschema.validate(page, schema["schema"] | {"components": description()["components"]})
        items += page["items"]
        if page["next"] is None:
            return items
        assert len(page["items"]) == params["limit"]
        params["cursor"] = page["next"]


def test_pages_hold_each_record_once_and_agree_with_the_views(site):
    for view, path, order in (
        ("runs", "/v1/runs", "fleet DESC"),
        ("alarms", "/v1/alarms", "fleet DESC"),
        ("dead_letters", "/v1/dead-letters", "id DESC"),
    ):
        rows = json_lines(
            query(site.history, f"SELECT * FROM {view} ORDER BY time DESC, {order}").decode()
        )
        listed = walk(site, path, limit=5)
        shared = (rows[0].keys() & listed[0].keys()) - {"time", "value"}
        assert [{n: item[n] for n in shared} for item in listed] == [
            {n: row[n] for n in shared} for row in rows
        ]
        assert len(listed) == 12
    assert listed[0]["value"] == "\ufffd" + "x" * 1_999 + "…"


def test_the_open_pauses(site):
    assert [pause["run_id"] for pause in json.loads(site.page("/v1/pauses"))] == PAUSED
    paused = walk(site, "/v1/alarms", paused="true", fleet="a", limit=2)
    assert [(item["run_id"], item["paused"], item["ended"]) for item in paused] == [
        ("r10", True, False),
        ("r08", True, False),
        ("r00", True, True),
    ]
    assert [done["action"] for done in paused[1]["interventions"]] == ["warn", "pause"]


@pytest.mark.parametrize(
    ("filters", "numbers"),
    [
        ({"fleet": "b", "agent": "agent0"}, [9, 3]),
        ({"tool": "tool3", "q": ""}, [11, 7, 3]),
        ({"tag": "job=1"}, [6, 1]),
        ({"tag": "a=b"}, [0]),
        ({"tag": "job", "outcome": "success"}, [2, 1]),
        ({"outcome": "failure"}, [3]),
        ({"outcome": "unknown", "until": "2026-03-01T01:03+01:00"}, [5, 4]),
        ({"since": "2026-03-01T00:05"}, [11, 10]),
        ({"q": "TÄSK 1"}, [10, 1]),
        ({"q": " R11  "}, [11]),
        ({"q": "r0  täsk 3"}, [3]),
        ({"alarmed": "false"}, []),
        ({"source": "rule", "outcome": "known", "intervened": "true"}, [3, 2, 1, 0]),
        ({"parent": "r00"}, [7]),
        ({"q": "' OR 1 --"}, []),
    ],
)
def test_filters(site, filters, numbers):
    assert [int(run["run_id"][1:]) for run in walk(site, "/v1/runs", **filters)] == numbers


@pytest.mark.parametrize(
    "bad", [{"limit": 201}, {"cursor": "W10"}, {"outcome": "fine"}, {"until": "1"}, {"tol": "x"}]
)
def test_a_bad_parameter_is_named(site, bad):
    assert f"`{next(iter(bad))}`" in json.loads(site.page("/v1/runs", 400, **bad))["error"]
