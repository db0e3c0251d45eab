"""Fleets, Evidence, the runs list and their filters, in a browser."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from forewarn.serving.bundle import load_bundle
from forewarn.training.promotion import go_back, promote
from tests.support.browsing import count, press, visit
from tests.support.bundles import PROMISE, variant
from tests.support.runs import event
from tests.support.shop import shop
from tests.support.site import alarm, dead_letter, verdict, write


@pytest.fixture(scope="module", autouse=True)
def _filled(site):
    write(site.history, *shop("shop"))


def succeeded(fleet, bundle, runs, alarmed=0, began=None):
    """They are audited now, whenever they began."""
    now, items = datetime.now(UTC), []
    for number in range(runs):
        run = {"run_id": f"{bundle}-{number}", "fleet": fleet}
        step = event("step", **run, step=0, time=(began or now).isoformat())
        own = {"bundle": bundle, "time": now, "calibrated": True}
        items += [step, verdict(step, 0.1, **own), event("outcome", **run, success=True)]
        items += [alarm(step, "fast", **own)] * (number < alarmed)
    return items


def tile(page, label):
    return page.locator(".tile").filter(has=page.get_by_role("heading", name=label, exact=True))


def test_the_bundle_that_serves_is_shown_with_its_measured_rate(site, page, tmp_path):
    old, new = (variant(tmp_path, level, calibration=PROMISE) for level in (0.4, 0.6))
    told_by = {"by": "ada", "reason": "why"}

    def shows(bundle, rate):
        visit(page, site, "?fleet=moved")
        expect(page.locator(".serving")).to_contain_text(bundle.id)
        expect(tile(page, "False alarms")).to_contain_text(rate[0])
        page.locator(".serving a").click()
        serving = page.locator(".bundle").filter(has=page.get_by_text("Serves", exact=True))
        expect(serving).to_contain_text(bundle.id)
        expect(serving).to_contain_text(rate[1])

    promote(site.store, "moved", old.folder, **told_by)
    write(site.history, *succeeded("moved", old.id, 10, 1))
    promote(site.store, "moved", new.folder, **told_by)
    shows(new, ("no run under this bundle yet", "it has audited no run lately"))
    write(site.history, *succeeded("moved", new.id, 10, 5))
    go_back(site.store, "moved", **told_by)
    shows(
        old, ("10%", "False alarms: 10% May be over of 10 successful, 95% interval 0.3% to 44.5%")
    )


def test_all_tiles_describe_the_same_runs(site, page):
    began = datetime.now(UTC) - timedelta(days=3)
    write(site.history, *succeeded("late", load_bundle().id, 20, 5, began))
    visit(page, site, "?fleet=late&span=24h")
    expect(page.locator(".tile .figure")).to_have_text(["0", "0", "–", "–", "–"])  # noqa: RUF001
    visit(page, site, "?fleet=late")
    expect(page.get_by_role("link", name="7 days")).to_have_attribute("aria-current", "true")
    for label, text in (
        ("Runs", "20 20 steps"),
        ("Alarms", "5 on 5 runs"),
        ("False alarms", "25%"),
    ):
        expect(tile(page, label)).to_contain_text(text)
    tile(page, "Alarms").get_by_role("link").click()
    expect(page.locator("#total")).to_have_text("5 runs")
    assert "since=" in page.url


def test_one_successful_run_is_unknown_with_its_interval_in_sight(site, page, tmp_path):
    bundle = variant(tmp_path, 0.5, calibration=PROMISE)
    promote(site.store, "one", bundle.folder, by="ada", reason="why")
    write(site.history, *succeeded("one", bundle.id, 1))
    shown = tile(visit(page, site, "?fleet=one"), "False alarms")
    expect(shown).to_contain_text(
        "0% Unknown of 1 successful, 95% interval 0% to 97.5%", use_inner_text=True
    )
    expect(shown.locator(".good")).to_have_count(0)


def test_the_form_matches_the_list_after_back(site, page):
    visit(page, site, "runs?fleet=shop&outcome=failure")
    page.get_by_label("Outcome").select_option("success")
    page.get_by_label("Tool").fill("refund")
    press(page, "Search")
    expect(page.locator(".runs .badge.good").first).to_be_visible()
    page.go_back(wait_until="commit")
    expect(page.locator(".runs .badge.good")).to_have_count(0)
    expect(page.get_by_label("Outcome")).to_have_value("failure")
    expect(page.get_by_label("Tool")).to_have_value("")


def test_the_list_finds_misses_and_false_alarms(site, page):
    alarmed = (
        "(run_id, attempt) IN (SELECT run_id, attempt FROM alarms WHERE fleet = 'shop' AND {})"
    )
    natural = "run_id NOT IN (SELECT run_id FROM interventions WHERE action = 'warn')"
    visit(page, site, "runs?fleet=shop&limit=5")

    def has(condition):
        total = count(site, f"runs WHERE fleet = 'shop' AND {natural} AND {condition}")
        expect(page.locator("#total")).to_have_text(f"{total} runs")

    page.get_by_role("link", name="Misses").click()
    has("NOT success AND NOT " + alarmed.format("source != 'unaudited'"))
    page.get_by_role("link", name="False alarms").click()
    has("success AND " + alarmed.format("source != 'unaudited'"))
    page.get_by_label("Source of an alarm").fill("big")
    press(page, "Search")
    has("success AND " + alarmed.format("source = 'big'"))
    expect(page.locator(".sources mark").first).to_have_text("big")


def test_a_search_is_by_words_and_its_rows_show_the_match(site, page):
    task = f"Book a <b>Flight</b>. {'Be kind. ' * 80}The voucher is lost."
    write(site.history, event("start", "trip-7", task=task), event("start", "other", task="flight"))
    visit(page, site, "runs").get_by_role("searchbox").fill("  VOUCHER   flight\u00a0trip ")
    press(page, "Search")
    expect(page.locator("#total")).to_have_text("1 run")
    expect(page.locator("mark")).to_have_text(["Flight", "voucher", "trip"])


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("runs?outcom=failure", "There is no filter outcom: choose from"),
        ("alarms?flet=shop", "There is no filter flet"),
        ("runs?fleet=a/b", "fleet must be a text of at most 256 characters with no slash"),
        ("?span=2d", "span must be one of"),
        ("runs?since=2026-03-02T00:00&until=2026-03-01T00:00", "is after Until"),
        ("failures?fleet=shop&since=2026-03-02&until=2026-03-01", "is after Until"),
        ("evidence?fleet=shpo", "History has no fleet named “shpo”"),
        ("runs?fleet=shpo", "History has no fleet named “shpo”"),
    ],
)
def test_a_mistake_is_told_beside_the_form(site, page, address, message):
    visit(page, site, address)
    expect(page.locator("#filters + [role=alert]")).to_contain_text(message)
    if fleet := re.search(r"fleet=([^&]*)", address):
        expect(page.get_by_label("Fleet")).to_have_value(fleet[1])


def test_links_and_paging_keep_the_span_and_the_limit(site, page):
    for address in ("alarms?limit=3", "runs?limit=3"):
        visit(page, site, address)
        for name in ("Older", "Newest", "shop"):
            if name == "shop":
                page.goto(f"{page.url}&fleet=shop")
            page.get_by_role("link", name=name, exact=True).first.click()
            expect(page.locator("#latest li, .runs tbody tr")).to_have_count(3)
        page.locator("#filters button").click()
        expect(page).to_have_url(re.compile("limit=3"))
    visit(page, site, "?span=7d").get_by_role("link", name="shop", exact=True).click()
    page.get_by_label("Fleet").select_option("")
    press(page, "Show")
    expect(page).to_have_url(f"{site.url}/?span=7d")


def test_a_dead_letter_that_is_whole_is_sent_again_as_it_is(site, page):
    value = b'{"type": "end", "run_id": "refused-once", "result": "%s"}' % (b"x" * 20_000)
    letter = dead_letter("t/1", topic="t.steps", cause="too many open runs", value=value)
    write(site.history, letter)
    visit(page, site, "dead-letters").get_by_role("link", name="Show it whole").click()
    expect(page.locator(".letter pre")).to_have_text(value.decode())
    press(page, "Send again")
    expect(page.locator(".letter")).to_contain_text("Sent.")
    assert count(site, "runs WHERE run_id = 'refused-once'") == 1
