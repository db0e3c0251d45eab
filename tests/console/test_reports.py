"""The reports, a rule's trial and the review queue in a browser, each against SQL."""

import re
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from playwright.sync_api import expect

from forewarn.console import figures
from forewarn.console.pages.rule import settings_lines
from forewarn.console.rendering import link
from forewarn.history.reports.failure_groups import failure_groups
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import load_bundle
from forewarn.serving.policy.rules import Rule
from forewarn.settings import Settings
from forewarn.training import review
from forewarn.training.reports import failure_groups as groups_report
from tests.support.browsing import count, press, rows, visit
from tests.support.processes import eventually
from tests.support.runs import make_runs
from tests.support.shop import shop
from tests.support.site import write

OWN = "fleet = 'shop'"
WARNED = f"run_id IN (SELECT run_id FROM interventions WHERE {OWN} AND action = 'warn')"
NATURAL = f"runs WHERE {OWN} AND attempt = 0 AND NOT {WARNED}"
ALARMED = f"run_id IN (SELECT run_id FROM alarms WHERE {OWN} AND source != 'unaudited')"


@pytest.fixture(scope="module", autouse=True)
def _filled(site):
    write(site.history, *shop("other", 30), *shop("shop"))


def numbers(part):
    return [int(text.split()[0]) for text in part.locator("a.count").all_inner_texts()]


def test_the_fleets_report(site, page):
    visit(page, site, "")
    page.get_by_role("link", name="Reports").click()
    expect(page.get_by_label("Fleet")).to_have_value("shop")  # it was active last
    expect(page.locator("#next-step")).to_contain_text("Next step: go on with the pilot")
    for part, outcome in (("#caught", "NOT success"), ("#false-alarms", "success")):
        kinds = ("1", ALARMED, f"NOT {ALARMED}")
        expected = [count(site, f"{NATURAL} AND {outcome} AND {kind}") for kind in kinds]
        assert numbers(page.locator(part)) == expected
    big = count(site, f"alarms WHERE {OWN} AND source = 'big'")
    assert numbers(page.locator("#sources tr", has_text="big"))[0] == big
    missed = page.locator("#caught a.count").last
    number = missed.inner_text()
    missed.click()
    expect(page.locator("#total")).to_have_text(f"{number} runs")
    expect(page.get_by_role("link", name="Misses")).to_have_attribute("aria-current", "true")


def test_how_it_fails(site, page):
    visit(page, site, "failures?fleet=shop")
    erred = f"run_id IN (SELECT run_id FROM steps WHERE {OWN} AND error IS NOT NULL)"
    quiet = f"{erred} AND NOT {ALARMED}"
    row = page.locator("#groups tr", has_text="Error: order … not found").filter(has_text="None")
    assert numbers(row) == [
        count(site, f"runs WHERE {OWN} AND attempt = 0 AND {quiet}"),
        count(site, f"{NATURAL} AND {quiet} AND NOT success"),
    ]
    row.locator(".facts a").first.click()
    expect(page.locator("#step-0")).to_contain_text("not found")


def test_version_against_version(site, page):
    visit(page, site, "versions?fleet=shop")
    comparison = page.locator(".comparison")
    expect(comparison.locator(".line")).to_have_text(re.compile(r"2 against 1\s*Worse"))
    succeeded = [count(site, f"{NATURAL} AND success AND agent_version = '{v}'") for v in "12"]
    assert numbers(comparison.locator("tr", has_text="Succeeded")) == succeeded
    page.locator("#versions").get_by_role("link", name="Use as baseline").last.click()
    expect(comparison.locator(".line")).to_have_text(re.compile(r"1 against 2\s*Better"))
    visit(page, site, "versions?fleet=shop&against=9")
    expect(page.get_by_role("alert")).to_contain_text("No such run has the version '9'")


def test_the_pilots_delivery(site, page):
    visit(page, site, "pilot?fleet=shop")
    steps = (
        "arm = 'treated'",
        "arm = 'treated' AND reason IS NULL",
        "action = 'warn' AND mode = 'pilot'",
    )
    expected = [
        count(site, f"interventions WHERE {OWN} AND {s}") for s in (*steps, "state = 'enforced'")
    ]
    assert numbers(page.locator("#delivery table")) == expected
    assert expected[0] > expected[2] > expected[3] > 0


def test_a_rule_is_tried_on_history(site, page):
    visit(page, site, "rule?fleet=shop")
    when = page.get_by_label("Hold a call when")
    when.fill('tol == "refund"')
    press(page, "Try it")
    expect(page.get_by_role("alert")).to_contain_text("does not compile")
    when.fill(condition := 'tool == "refund" && arguments.amount > 500')
    page.get_by_label("Name", exact=True).fill("big-refund")
    when.press("Control+Enter")
    big = f"run_id IN (SELECT run_id FROM steps WHERE {OWN} AND arguments LIKE '%900%')"
    held = count(site, f"runs WHERE {OWN} AND attempt = 0 AND {big}")
    tried = count(site, f"runs WHERE {OWN}")
    expect(page.locator("#held h2")).to_have_text(f"It would have held {held} of {tried} runs")
    settings = msgspec.convert(tomllib.loads(page.locator("#lines pre").inner_text()), Settings)
    assert settings.fleets["shop"].rules == (Rule("big-refund", condition, "pause"),)

    page.locator("#held tr", has_text="Succeeded").get_by_role("link").first.click()
    expect(page.locator("#matches li")).to_have_count(
        count(site, f"{NATURAL} AND success AND {big}")
    )
    page.locator("#matches a").first.click()
    expect(page.locator(".step:target")).to_contain_text("amount: 900")
    visit(page, site, link("rule", fleet="shop", when='tool == "refnud"'))
    expect(page.locator("#results")).to_contain_text("No run that was tried calls refnud")


@pytest.mark.parametrize("text", ["a'b\"c", "\\d\n\t\x7fé🙂", "]] #", "a.b"])
def test_the_lines_to_paste_hold_any_text(text):
    rule = Rule(text, f'tool == "x" // {text.splitlines()[0]}\n || false', "stop")
    settings = msgspec.convert(tomllib.loads(settings_lines(text, rule)), Settings)
    assert settings.fleets[text].rules == (rule,)


def test_slow_work_shows_its_progress_and_can_be_cancelled(site, page, monkeypatch):
    is_slow = threading.Event()

    def sql(*asked):
        slow = "SELECT sum(sleep(0.1) + number) FROM numbers(16000000)"  # in each block
        return slow if is_slow.is_set() else failure_groups(*asked)

    monkeypatch.setattr(groups_report, "REPORT", groups_report.REPORT._replace(sql=sql))
    running = "system.processes WHERE query LIKE '/*%sleep(%'"
    is_slow.set()
    page.goto(f"{site.url}/failures?fleet=other")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", re.compile(r"0\.\d*[1-9]"))
    assert count(site, running) == 1
    page.get_by_role("button", name="Cancel").press("Enter")
    expect(page.locator("#results")).to_contain_text("Cancelled.")
    eventually(lambda: not count(site, running), 10)

    monkeypatch.setattr(figures, "ABANDONED_SECONDS", 1)
    page.get_by_role("button", name="Start again").press("Enter")
    eventually(lambda: count(site, running))
    is_slow.clear()
    page.goto(f"{site.url}/failures?fleet=other&since=2020-01-01")  # the first is left behind
    expect(page.locator("#groups")).to_be_visible(timeout=15_000)


def test_the_review_queue_is_worked_through_by_keyboard_in_the_commands_order(site, page):
    runs = make_runs("queue")
    runs[4:] = [Run(run.start, run.steps, None) for run in runs[4:]]
    with ThreadPoolExecutor() as thread:  # this one runs the browser's event loop
        audits = thread.submit(list, audit_runs(bundle := load_bundle(), runs)).result()
    write(site.history, *(item for a in audits for item in (*a.run.events(), *a.verdicts)))
    ordered = review.in_order(*review.from_audits(audits), bundle.manifest.calibration.far)
    ids = [run.run_id for run in ordered]
    visit(page, site, "review?fleet=queue", "Ada").get_by_role(
        "heading", name="Review", exact=True
    ).click()
    assert page.locator("#queue .facts bdi").all_inner_texts() == ids
    assert len(ids) == count(site, "runs WHERE fleet = 'queue' AND success IS NULL")

    def keys(pressed, number):
        for key in pressed:
            page.keyboard.press(key)
        expect(page.locator("#turn")).to_contain_text(f"Review {number} of {len(ids)}")
        expect(page.locator(".crumbs")).to_contain_text(ids[number - 1])
        page.wait_for_load_state()

    keys("n", 1)
    keys("s", 2)
    keys("n", 3)
    keys([*"jjjkd", "w", *"sf", "Escape", "f"], 4)
    keys("p", 3)
    keys("p", 2)
    keys("n", 4)  # the third has its outcome
    fields = "run_id, success, step, reason"
    saved = rows(site, f"SELECT {fields} FROM outcomes WHERE source = 'Ada' ORDER BY time")
    assert [tuple(row.values()) for row in saved] == [
        (ids[0], True, None, None),
        (ids[2], False, 1, "sf"),
    ]
    page.locator("#turn").get_by_role("link", name="Review").click()
    expect(page.locator("#done")).to_have_text(f"2 of {len(ids)} runs reviewed")
    assert page.locator("#queue .facts bdi").all_inner_texts() == ids
