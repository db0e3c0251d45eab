"""Pilots, backfill and shadow notices, through a whole pipeline with default limits."""

import asyncio
import json
from random import Random

import pytest

from forewarn.client import connected
from forewarn.schemas.events import End, Enforcement, Outcome, Start, Step
from tests.support.bundles import variant
from tests.support.commands import command
from tests.support.processes import Up, eventually, json_lines
from tests.support.webhooks import SECRET, receiver

SETTINGS = """
[fleets.stuck]
mode = "pilot"
action = "warn"
[fleets.deaf]
mode = "pilot"
action = "stop"
[fleets.idle]
mode = "pilot"
[fleets.unalarmed]
mode = "pilot"
action = "warn"
[fleets.ruled]
mode = "pilot"
rules = [
    {{ name = "tried", when = 'tool == "a"', action = "warn", pilot = true }},
    {{ name = "always", when = 'tool == "b"', action = "warn" }},
]
[fleets.office]
mode = "enforce"
action = "pause"
rules = [{{ name = "no-lookup", when = 'tool == "lookup" && step == 0' }}]
[fleets.watching]
action = "notify"
[[fleets.watching.rules]]
name = "no-refund"
when = 'tool == "refund"'
action = "pause"
reason = "Ask first"
[webhooks.all]
url = "{url}"
secret = "{secret}"
fleets = ["office", "watching"]
actions = ["none", "notify", "pause"]
"""
LOOKUP = {"tool": "lookup", "arguments": {"name": "orders"}}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with receiver() as endpoint:
        tables = SETTINGS.format(url=endpoint.url, secret=SECRET)
        with Up(tmp_path_factory.mktemp("evidence"), tables=tables) as up:
            up.ready().posts = lambda: [json.loads(post.body)["data"] for post in endpoint.posts]
            yield up


def play(site, fleet, count, stuck=1.0, obeys=True):
    """A stuck run repeats a call and fails, unless a warning rescues it, as 80% do."""

    async def one(client, slots, number):
        random, names = Random(number), {"fleet": fleet, "run_id": f"r{number}"}
        success = random.random() >= stuck
        unsent, warnings = [Start(**names, task=str(number))], 0
        async with slots:
            for n in range(1 if success else 6):
                call = names | LOOKUP | {"step": n}
                answer = await client.gate([*unsent, Step(**call, phase="pending")])
                unsent = [Step(**call, result="nothing")]
                if obeys and (warnings := answer.action == "warn"):
                    unsent.append(Enforcement(**names, alarm_id=answer.alarm_id, action="warn"))
                    break
            success |= warnings and random.random() < 0.8
            await client.send_events(
                [*unsent, End(**names, steps=n + 1), Outcome(**names, success=bool(success))]
            )

    async def every():
        async with connected(site.url) as client:
            slots = asyncio.Semaphore(50)
            await asyncio.gather(*(one(client, slots, number) for number in range(count)))

    asyncio.run(every())
    site.wait_for("outcomes", fleet, count)
    site.wait_for("interventions", fleet, len(site.wait_for("alarms", fleet, 0)))


def pilot(site, *arguments, status=0):
    done = command("pilot", *arguments, "--url", site.url, status=status)
    return " ".join(done.output.split())


def test_the_cap_neither_dilutes_a_pilot_nor_hides(site):
    play(site, "stuck", 600, stuck=0.52)

    def settled():
        found = json.loads(pilot(site, "report", "--fleet", "stuck", "--json"))
        return found["treated"]["enforced"] == found["treated"]["requested"] and found

    found = eventually(settled)
    treated, (low, high) = found["treated"], found["interval"]
    assert treated["capped"] > 0 < found["control"]["capped"]
    assert treated["drawn"] == treated["capped"] + treated["requested"]
    assert found["advice"] == "intervene" and low < 0.8 * found["share"] < high
    assert found["gain"] == pytest.approx(0.41, abs=0.08)
    told = f"Of {treated['drawn']} drawn for treatment, {treated['capped']} were capped"
    assert told in pilot(site, "report", "--fleet", "stuck")
    assert "raise max_per_minute" in pilot(
        site, "check", "--fleet", "stuck", "--config", site.config
    )
    sql = "SELECT count() AS n, uniqExact(run_id) AS runs FROM interventions"
    (warned,) = site.rows(
        f"{sql} WHERE fleet = 'stuck' AND action = 'warn' AND state = 'requested'"
    )
    assert warned["n"] == warned["runs"]
    whole = command("report", "fleet", "--fleet", "stuck", "--url", site.url).stdout
    assert "Next step: enforce" in whole and told in whole


def test_a_pilot_that_nobody_obeys_has_no_estimate(site):
    play(site, "deaf", 20, obeys=False)
    found = json.loads(pilot(site, "report", "--fleet", "deaf", "--json"))
    assert (found["gain"], found["runs_needed"]) == (None, None)
    told = f"0 of {found['treated']['drawn']} enforced"
    assert told in pilot(site, "report", "--fleet", "deaf")
    eventually(lambda: f"No estimate: {told}" in site.get("/evidence", fleet="deaf").text)


def test_a_pilot_that_cannot_act_says_why_before_and_after(site):
    config = ("--config", site.config)
    assert "action the fleet has none" in pilot(site, "check", "--fleet", "idle", *config, status=1)
    assert "only the checks can act" in pilot(site, "check", "--fleet", "unalarmed", *config)
    assert "no fleet 'idel'" in pilot(site, "check", "--fleet", "idel", *config, status=1)
    play(site, "idle", 4)
    assert "the fleet has no `action`" in pilot(site, "report", "--fleet", "idle")
    play(site, "unalarmed", 4, stuck=0)
    site.wait_for("verdicts", "unalarmed", 4)
    assert "default bundle raises none" in pilot(site, "report", "--fleet", "unalarmed", status=1)


def test_a_rule_spares_the_control_arm_only_if_it_opts_in(site):
    def answers(tool):
        names = ({"fleet": "ruled", "run_id": f"{tool}{n}"} for n in range(12))
        calls = ([one | {"type": "start"}, one | {"step": 0, "tool": tool}] for one in names)
        return {site.gate([a, b | {"type": "step"}])["action"] for a, b in calls}

    assert (answers("a"), answers("b")) == ({"warn", "continue"}, {"warn"})
    site.wait_for("interventions", "ruled", 24)
    found = json.loads(pilot(site, "report", "--fleet", "ruled", "--json"))
    assert found["treated"]["drawn"] + found["control"]["drawn"] == 12


def test_shadow_mode_notifies_with_the_source_the_step_and_the_reason(site):
    names = {"fleet": "watching", "run_id": "w"}
    steps = [names | {"type": "step", "step": n, "tool": t} for n, t in enumerate(("ls", "refund"))]
    assert site.gate([names | {"type": "start"}, *steps])["action"] == "continue"
    (post,) = eventually(lambda: [p for p in site.posts() if p["run_id"] == "w"])
    assert (post["action"], post["mode"]) == ("notify", "shadow")
    assert (post["source"], post["step"]) == ("no-refund", 1)
    assert post["alarm_reason"].startswith("Ask first")


def test_backfill_pages_nobody_keeps_its_labels_and_can_be_corrected(site, tmp_path):
    def replay(name, *flags):
        steps = [LOOKUP | {"result": "nothing"}] * 6 + [{"tool": "x", "error": "jammed"}]
        outcome = {"success": False, "time": "2190-01-01T00:00:00Z"}
        (file := tmp_path / "runs.jsonl").write_text(
            json.dumps({"run_id": name, "fleet": "elsewhere", "steps": steps, "outcome": outcome})
        )
        asked = ("replay", file, "--fleet", "office", "--json", "--url", site.url, *flags)
        return json.loads(command(*asked).stdout)

    def exported():
        command("export", "--fleet", "office", "--out", tmp_path / "out.jsonl", "--url", site.url)
        runs = json_lines((tmp_path / "out.jsonl").read_text())
        return {run["run_id"]: run.get("outcome", {}).get("success") for run in runs}

    assert replay("past")["alarms"] == 3
    assert exported() == {"past": False}
    (fix := tmp_path / "fix.csv").write_text("run_id,success\npast,yes\n")
    assert replay("past", "--outcomes", fix)["corrected"] == 1
    assert exported() == {"past": True}
    assert replay("past")["succeeded"] == 1  # the file's own outcome undoes no correction

    replay("live", "--act")
    eventually(lambda: [p for p in site.posts() if (p["run_id"], p["action"]) == ("live", "pause")])
    assert not [post for post in site.posts() if post["run_id"] == "past"]
    assert {
        row["action"] for row in site.rows("FROM interventions SELECT action WHERE run_id = 'past'")
    } == {"none"}

    names = {"fleet": "office", "run_id": "claims-to-be-past"}
    call = [
        names | {"type": "start", "backfill": True},
        names | LOOKUP | {"type": "step", "step": 0},
    ]
    assert site.gate(call)["action"] == "pause"


def test_promote_refuses_a_fleet_that_nothing_knows(site, tmp_path):
    site.send([{"type": "start", "fleet": "harbour", "run_id": "r"}])
    site.wait_for("runs", "harbour", 1)
    asked = ("promote", variant(tmp_path, 0.9).folder, "--url", site.url, "--fleet")
    assert "The known fleets: 'harbour'" in command(*asked, "harbor", status=1).stderr
    assert "has no promotion" in command("bundles", "--url", site.url).stdout
    blind = (*asked[:2], "--bundles", tmp_path / "store", "--data", tmp_path, "--fleet", "harbor")
    assert "History could not say" in command(*blind, status=1).stderr
    command(*asked, "harbour")
    command(*asked, "quay", "--new")
