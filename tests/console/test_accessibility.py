"""axe-core on every page, in light and dark, and at a phone's width."""

import itertools
from pathlib import Path

import pytest

from forewarn.console.pages import PAGES
from forewarn.console.rendering import link, run_link
from forewarn.training.promotion import promote
from tests.real_parts import cannot_have
from tests.support.browsing import DESK, PHONE, press, visit
from tests.support.bundles import variant
from tests.support.runs import event
from tests.support.shop import shop
from tests.support.site import alarm, answer, dead_letter, issue, serving, verdict, write

AXE = Path(__file__).with_name("node_modules") / "axe-core" / "axe.min.js"
ADDRESSES = [
    *(link(path, fleet="shop") for path in PAGES if path not in ("run", "dead-letters")),
    link("runs", q="order 1", source="big"),
    link("runs", outcome="good"),
    link("rule", fleet="shop", when='tool == "refund" && arguments.amount > 500'),
    link("dead-letters"),
    link("run", id="nobody"),
    run_link("shop", "held"),
]


@pytest.fixture
def check(page):
    if not AXE.exists():
        cannot_have("axe-core", "`make test-browser` installs it")

    def check():
        page.evaluate(AXE.read_text())
        for size, scheme in itertools.product((DESK, PHONE), ("light", "dark")):
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=scheme)
            found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
            faults = [(fault["id"], fault["nodes"][0]["html"]) for fault in found]
            assert not faults, (page.url, size, scheme)
            assert page.evaluate("document.documentElement.scrollWidth") == size["width"], page.url

    return check


def test_the_empty_console_and_the_sign_in(site, page, check, tmp_path):
    secret = issue(tmp_path / "tokens.toml", "ada", "read", "unheard-of")
    with serving(site.history, site.store, tokens=tmp_path / "tokens.toml") as guarded:
        visit(page, guarded, "")
        check()
        page.get_by_label("Token").fill(secret)
        press(page, "Sign in")
        page.locator("#welcome").wait_for()
        check()


def test_every_page(site, page, check, tmp_path):
    run = {"run_id": "held", "fleet": "shop"}
    long = event("step", **run, step=0, tool="read", result="A line.\n" * 50, thought="Hm")
    step = event("step", **run, step=1, tool="refund", arguments={"amount": 900}, phase="pending")
    marks = [
        event("feedback", **run, alarm_id=alarm(step).id, correct=by == "ada", by=by)
        for by in ("ada", "bob")
    ]
    audits = verdict(long, 0.2), verdict(step, 0.9, status="alarm")
    letter = dead_letter("d", topic="t.steps")
    write(site.history, *shop("shop"), long, step, *audits, alarm(step), *marks, letter)
    write(site.history, answer(alarm(step), "pause", reason="A refund that is too large"))
    promote(site.store, "shop", variant(tmp_path, 0.5).folder, by="ada", reason="better")
    for address in ADDRESSES:
        visit(page, site, address)
        check()
    visit(page, site, "review?fleet=shop").get_by_role("link", name="Review the next").click()
    page.locator("#turn kbd").first.wait_for(state="attached")
    check()
    press(visit(page, site, run_link("shop", "r000")), "Stop")
    check()
