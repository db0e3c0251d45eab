"""What the pages say, read over HTTP."""

import html
import json
import re
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from forewarn.console import risk
from forewarn.console.pages import PAGES
from forewarn.console.rendering import run_link
from forewarn.history.run_window import Place, run_window
from forewarn.history.store import History
from forewarn.schemas.payloads import read_events
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import load_bundle
from forewarn.serving.policy.policy import Policies
from forewarn.training.promotion import promote
from forewarn.training.retraining.contest import Contest, Performance
from infra.kafka.local import free_port
from tests.support.bundles import variant
from tests.support.processes import eventually
from tests.support.runs import event, make_runs
from tests.support.site import alarm, answer, serving, verdict, write


def words(page):
    return " ".join(html.unescape(re.sub(r"<title>.*?</title>|<[^>]*>", " ", page)).split())


def settled(site, path, expected, **params):
    """A page's words, once its figures have caught up."""
    return eventually(lambda: expected in (text := words(site.page(path, **params))) and text)


def test_an_empty_history_says_how_to_send_a_run_that_raises_an_alarm(site):
    for path in ("/review", "/report", "/rule", "/evidence", "/", "/alarms", "/runs"):
        text = words(site.page(path))
        assert f"OTEL_EXPORTER_OTLP_ENDPOINT={site.url} " in text and "forewarn_sdk" in text
    (start, *steps, _), refused = read_events(re.search(r"-d '(.*?)'", text)[1].encode())
    (audit,) = audit_runs(load_bundle(), [Run(start, steps, None)], policies=Policies())
    assert audit.alarm and not refused


def test_a_fleet_shows_its_work_and_its_false_alarms_against_the_budget(site):
    began, items = datetime.now(UTC) - timedelta(minutes=10), []
    for number in range(20):
        run = {"run_id": f"r{number}", "fleet": "busy"}
        first, second = (event("step", **run, step=n, time=began.isoformat()) for n in (0, 1))
        own = {"bundle": load_bundle().id, "time": began + timedelta(milliseconds=250)}
        items += [first, second, verdict(first, 0.1, **own), event("outcome", **run, success=True)]
        items += [alarm(first, "fast", **own)] * (number < 8)
        items += [verdict(second, None if number < 12 else 0.1, **own)] * (number < 18)
    write(site.history, *items, *items)
    text = settled(site, "/", "budget 5%", fleet="busy")
    for figure in ("Runs 20 40 steps", "Alarms 8 ", "Coverage 65%", "Lag 250 ms", "fast bundle"):
        assert figure in text
    assert "False alarms 40% Unknown by the auditor alone, of 20 successful" in text
    assert "No pilot has run" in settled(site, "/evidence", "None yet")
    assert "the bundle promises nothing" in site.page("/", fleet="busy")
    assert len(re.findall(r"UTC: 40%</title>", site.page("/", fleet="busy"))) == 1


@pytest.mark.parametrize(
    "rule",
    [
        {"kind": "threshold", "value": 0.1},
        {"kind": "steps", "value": 0.6, "tables": [[0.9], [0.001, 0.002]]},
        {"kind": "history", "value": 0.5, "horizon": 9, "weights": [-1, 0, 9] + [0] * 17},
    ],
)
def test_the_curve_is_above_the_line_exactly_where_the_rule_alarms(site, tmp_path, rule):
    bundle = load_bundle(variant(tmp_path, 0.5, rule=rule).folder)
    site.store.put(bundle.folder)
    audits = audit_runs(bundle, make_runs(rule["kind"]), gated=True)
    run, verdicts = next((audit.run, audit.verdicts) for audit in audits if audit.alarm)
    write(site.history, *run.events(), *verdicts)
    place = Place(id=run.start.run_id, fleet=run.start.fleet)
    curve = risk.curve(run_window(site.history, place), bundle.manifest.rule)
    assert [d.level > curve.limit for d in curve.dots] == [v.status == "alarm" for v in verdicts]
    assert f"Threshold {rule['value']:.2f}" in site.page(run_link(place.fleet, place.id))


def test_no_line_is_drawn_for_a_bundle_that_cannot_be_found(site):
    step = event("step", "lost", step=0)
    write(site.history, step, verdict(step, 0.4, "0123456789abcdef"))
    page = site.page("/run", id="lost")
    assert "cannot find the bundle" in page and 'class="limit"' not in page


def test_a_huge_run_is_paged_and_cut(site):
    with site.history.client(readonly=False) as client:
        place = "SELECT 'default', 'huge', now(), number, 'done'"
        client.command(
            "INSERT INTO private_steps (fleet, run_id, time, step, phase, role, result)"
            f" {place}, 'agent', repeat('é', if(number < 3, 400000, 1)) FROM numbers(100000)"
        )
        client.command(
            "INSERT INTO private_verdicts (fleet, run_id, time, step, phase, id, status, score)"
            f" {place}, 'v', 'continue', (number = 77777) * 0.7 FROM numbers(100000)"
        )
    page = site.page("/run", id="huge")
    assert len(page) < 100_000 and "100,000 steps" in page and "at most 0.70" in page
    assert re.findall(r'id="step-(\d+)"', page) == [str(n) for n in range(50)]
    assert site.page("/run", id="huge", whole=1).count("é" * 400_000) == 1
    assert 'id="step-99999"' in site.page(run_link("default", "huge", step=99_999).split("#")[0])


@pytest.mark.parametrize("run_id", ["..", "a/b?c#d&e=%41+ ", "\\'\n\0{x:String}%(y)s", "🙂" * 256])
def test_any_id_has_a_page(site, run_id):
    fleet = run_id.replace("/", "")
    write(site.history, event("start", run_id, fleet=fleet, task="the odd one"))
    (href,) = re.findall(r'class="strong" href="(.*?)"', site.page("/runs", fleet=fleet))
    assert "the odd one" in site.page(html.unescape(href))


def test_a_run_shows_its_attempts_its_relatives_and_that_it_lacks_content(site):
    write(
        site.history,
        event("start", "top", task="Plan the trip", model="small"),
        event("step", "top", step=0, message="the first try", tokens_in=1200, cost=0.004),
        event("step", "top", step=1, tokens_in=34, seconds=1.5),
        event("start", "top", attempt=1, from_step=1, tags=["forewarn.no_content"]),
        event("start", "helper", parent_run_id="top"),
    )
    latest, first = (words(site.page("/run", id="top", **more)) for more in ({}, {"attempt": 0}))
    assert "Plan the trip" in latest and "Sub-runs helper" in latest and "of attempt 0" in latest
    assert "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" in latest
    assert "the first try" in first and "the first try" not in latest and "OTEL" not in first
    assert "model small 1,234 tokens in cost 0.004 1.5 s in steps" in first
    assert "tokens" not in latest
    assert "Parent run top" in words(site.page("/run", id="helper"))
    assert "no attempt 2 of a run" in site.page("/run", 404, id="top", attempt=2)


def test_the_evidence_has_the_pilot_and_the_contest(site, tmp_path):
    items = []
    for number in range(60):
        run, treated = {"run_id": f"r{number}", "fleet": "tried"}, number % 2 == 0
        raised = alarm(step := event("step", **run, step=0))
        told = {"by": "controller", "mode": "pilot", "arm": "treated" if treated else "control"}
        items += [step, answer(raised, "warn" if treated else "none", **told)]
        items.append(event("outcome", **run, success=treated))
    write(site.history, *items)
    unsure = {"recall_interval": (0.2, 0.9), "false_alarms_interval": None, "auroc": None}
    old, new = (Performance(bundle="b", recall=r, false_alarms=0.04, **unsure) for r in (0.3, 0.8))
    counts = {"runs": 70, "groups": 9, "gain": 0.5, "p_value": 0.01}
    contest = msgspec.to_builtins(Contest(won=True, why="", current=old, candidate=new, **counts))
    for evidence in ({"of": "my own"}, contest):
        folder = variant(tmp_path, 0.25).folder
        promote(site.store, "tried", folder, by="ada", reason="better", evidence=evidence)
    text = settled(site, "/evidence", "tried Intervene +100.0 points", fleet="tried")
    assert "Candidate b 80% (20% to 90%) 4%" in text and "on a score above 0.25" in text


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/run", "id"), ("/runs?since=soon", "since"), ("/alarms?cursor=x", "cursor")],
)
def test_a_bad_address_names_its_mistake(site, path, cause):
    assert f"<code>{cause}</code>" in site.page(path, 400)


def test_without_history_each_page_says_so(site):
    def connect(*_):
        return History.on_server(f"http://127.0.0.1:{free_port()}")

    for history, cause in (
        (None, "has no history"),
        (History("", "", connect), "reach ClickHouse"),
    ):
        with serving(history, site.store) as bare:
            for path in (f"/{name}{'?id=r' * (name == 'run')}" for name in PAGES):
                assert cause in bare.page(path, 503)
            assert cause in json.loads(bare.page("/v1/alarms", 503))["error"]
