"""The console in a real Chromium."""

import functools
import http.server
import json
import uuid

from playwright.sync_api import expect

from forewarn.console.rendering import link, run_link
from forewarn.training.promotion import promote
from forewarn_sdk import RunStopped
from tests.support.browsing import press
from tests.support.bundles import variant
from tests.support.enforcing import FLEET
from tests.support.processes import eventually
from tests.support.runs import event
from tests.support.servers import listening
from tests.support.site import (
    Worker,
    alarm,
    answer,
    dead_letter,
    issue,
    revoke,
    serving,
    verdict,
    write,
)


def test_a_person_sees_an_alarm_come_opens_the_run_and_resumes_it(enforcing, page, refund):
    enforcing.send({"type": "start", "fleet": FLEET, "run_id": uuid.uuid4().hex})
    page.goto(f"{enforcing.url}/alarms")
    page.get_by_placeholder("Your name").fill("Ada")
    page.evaluate("window.sameDocument = true")
    case, agent = refund()
    row = page.locator("#waiting li", has_text=case.run_id)
    expect(row).to_contain_text("big-refund")
    assert page.evaluate("window.sameDocument")

    row.get_by_role("link", name=case.run_id).click()
    expect(page.locator(".step.blamed")).to_contain_text("big-refund")
    assert not agent.done()
    page.locator("#pauses").get_by_role("button", name="Resume").click()
    assert agent.result(60) == "the money is back"
    expect(page.locator("#findings")).to_contain_text("Resumed by Ada")
    expect(page.locator("#step-0")).to_contain_text("the money is back")
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)

    page.get_by_role("button", name="Set step 0 as decisive").click()
    page.keyboard.type("too generous")
    page.keyboard.press("Control+Enter")
    (label,) = eventually(lambda: case.rows("outcomes"))
    told = label["success"], label["step"], label["reason"], label["source"]
    assert told == (False, 0, "too generous", "Ada")


def test_the_keyboard_marks_and_stops_and_keeps_its_place(enforcing, page, refund):
    case, agent = refund()
    page.goto(f"{enforcing.url}/alarms")
    row = page.locator("#waiting li", has_text=case.run_id)
    expect(row.get_by_role("button", name="Right")).to_be_visible()
    row.get_by_role("link", name=case.run_id).focus()
    for _ in ("the fleet", "resume", "stop", "right"):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(row.get_by_role("button", name="Right", pressed=True)).to_be_focused()
    assert [mark["correct"] for mark in case.rows("feedback")] == [True]
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    assert isinstance(agent.exception(60), RunStopped)


def test_the_stop_button_of_a_run_names_that_run(site, page):
    fleet, run_id, worker = "a&b", 'a/../b?c#d=%41+ "é\0', Worker()
    write(site.history, event("start", run_id, fleet=fleet))
    with serving(site.history, site.store, replies=worker) as served:
        page.goto(f"{served.url}/{run_link(fleet, run_id)}")
        page.get_by_placeholder("Your name").fill("Ada")
        press(page, "Stop")
        press(page, "Stop the run")
        expect(page.locator("#toast")).to_have_text("Stop requested.")
    assert [(d.fleet, d.run_id, d.by) for d in worker.asked] == [(fleet, run_id, "Ada")]


def test_another_site_cannot_resume_a_run_or_frame_the_console(enforcing, page, refund, tmp_path):
    case, agent = refund()
    (paused,) = case.reaches("pause")
    target = f"{enforcing.url}/v1/alarms/{paused}/decision"
    # A form of plain text sends NAME=VALUE, which these two make into JSON.
    (tmp_path / "index.html").write_text(
        f"<iframe src='{enforcing.url}/alarms'></iframe>"
        f"<form method=post enctype=text/plain action='{target}'>"
        """<input name='{"action": "resume", "by": "' value='"}'><button>Win</button></form>"""
    )
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        listening(http.server.ThreadingHTTPServer(("127.0.0.1", 0), files)) as other,
        page.context.new_page() as visitor,
    ):
        visitor.goto(f"http://localhost:{other.server_port}/")
        assert "Alarms" not in visitor.frames[1].title()
        decision = {"type": "decision", "fleet": FLEET, "run_id": case.run_id, "alarm_id": paused}
        visitor.evaluate(
            "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).catch(() => {})",
            [f"{enforcing.url}/v1/events", json.dumps(decision | {"action": "resume"})],
        )
        with visitor.expect_response(target) as sent:
            visitor.get_by_role("button").click()
        assert sent.value.status == 403
    case.decide(paused, "stop")  # it would be refused, had either answered the pause
    assert isinstance(agent.exception(60), RunStopped)


def hostile(field):
    """Short enough that no page cuts it."""
    return f"\"'><script>x=1</script>&lt;{field}"


def test_script_tags_in_every_field_stay_text(site, page, tmp_path):
    fleet = hostile("fleet").replace("/", "")
    run = {"run_id": hostile("run"), "fleet": fleet}

    def named(*fields):
        return {field: hostile(field) for field in fields}

    bundle = variant(tmp_path, 0.5)
    promote(site.store, fleet, bundle.folder, by=hostile("promoter"), reason=hostile("promotion"))
    step = event(
        "step",
        **run,
        **named("agent", "thought", "message", "tool", "result", "error"),
        step=0,
        arguments={hostile("name"): hostile("value")},
    )
    raised = alarm(step, hostile("source"), reason=hostile("alarm"))
    opening = named("task", "instructions", "agent_version", "group", "parent_run_id")
    write(
        site.history,
        event("start", **run, **opening, tags={hostile("tag"): "x"}),
        event("start", hostile("child"), fleet=fleet, parent_run_id=run["run_id"]),
        step,
        verdict(step, 0.9, hostile("bundle"), cause=hostile("cause")),
        raised,
        answer(raised, "pause", by=hostile("by"), reason=hostile("order")),
        event("outcome", **run, step=0, **named("reason"), agent=hostile("culprit")),
        dead_letter(
            hostile("id"),
            cause=hostile("refusal"),
            topic=hostile("topic"),
            key=hostile("key").encode(),
            value=hostile("bytes").encode(),
        ),
    )
    on_the_run = (
        "run task instructions agent_version group parent_run_id tag child agent thought message"
        " tool result error name value alarm source bundle cause by order culprit"
    )
    pages = {
        run_link(fleet, run["run_id"]): on_the_run,
        link(""): "bundle",
        link("alarms", fleet=fleet): "run alarm source",
        link("runs", q=hostile("task"), tool=hostile("tool")): "run task",
        link("evidence"): "promoter promotion",
        link("dead-letters"): "refusal topic key bytes",
        link("report", fleet=fleet): "source",
        link("failures", fleet=fleet): "source tool run",
        link("versions", fleet=fleet): "agent_version",
        link("rule", fleet=fleet, when="true", name=hostile("rule")): "run rule",
        link("review", fleet=fleet): "",
        link("runs", **{hostile("filter"): "x"}): "filter",
        link("run", id=hostile("nobody")): "",
    }
    page.set_viewport_size({"width": 360, "height": 700})
    for address, fields in pages.items():
        page.goto(f"{site.url}/{address}")
        expect(page.locator("[data-unready]")).to_have_count(0)
        text = page.locator("main").text_content()
        for field in fields.split():
            assert hostile(field) in text, (address, field)
        assert page.locator("main script").count() == 0
        assert page.evaluate("[window.x, document.documentElement.scrollWidth]") == [None, 360]

    page.goto(f"{site.url}/alarms")
    page.locator("#waiting a").first.click()
    expect(page.get_by_label("Why")).to_have_value(hostile("reason"))
    assert json.loads(page.locator("#standing").get_attribute("data-run")).items() >= run.items()


def test_signing_in_and_out(page, site, tmp_path):
    tokens, step = tmp_path / "tokens.toml", event("step", "guarded", fleet="own", step=0)
    write(site.history, step, found := alarm(step), answer(found, "pause"))
    scopes = {"agent": "ingest", "viewer": "read", "ada": "read decide"}
    secrets = {name: issue(tokens, name, scopes[name], "own") for name in scopes}
    resume = page.get_by_role("button", name="Resume")

    def sign_in(secret):
        page.get_by_label("Token").fill(secret)
        page.get_by_role("button", name="Sign in").click()

    with (
        serving(site.history, site.store, tokens=tokens) as one,
        serving(site.history, site.store, tokens=tokens) as another,
    ):
        page.goto(f"{one.url}/alarms?fleet=own")
        for secret, cause in (("fw_wrong", "is unknown"), (secrets["agent"], "lacks the scope")):
            sign_in(secret)
            expect(page.get_by_role("alert")).to_contain_text(cause)
        sign_in(secrets["viewer"])
        expect(page.locator("#waiting")).to_contain_text("guarded")
        assert page.url == f"{one.url}/alarms?fleet=own" and not page.evaluate("document.cookie")
        assert not page.locator("main .actions button").count()
        page.get_by_role("button", name="Sign out").click()
        sign_in(secrets["ada"])
        expect(page.get_by_role("button", name="Sign out")).to_contain_text("ada")
        page.goto(f"{another.url}/alarms")
        expect(resume).to_be_visible()
        revoke(tokens, "ada")
        expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
        resume.click()
        expect(page.locator("#toast")).to_contain_text("session has ended")
        page.get_by_role("link", name="Sign in again").click()
        expect(page.get_by_label("Token")).to_be_focused()


def test_a_link_to_a_step_outlasts_signing_in_and_the_end_of_a_session(page, site, tmp_path):
    tokens = tmp_path / "tokens.toml"
    secrets = {name: issue(tokens, name, "read") for name in ("first", "second")}
    write(site.history, *(event("step", "far", step=n, message="Hi") for n in range(100)))

    def sign_in(secret):
        page.get_by_label("Token").fill(secret)
        press(page, "Sign in")

    with serving(site.history, site.store, tokens=tokens) as guarded:
        page.goto(f"{guarded.url}/sign-in")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        page.goto(f"{guarded.url}/{run_link('default', 'far', step=90)}")
        sign_in("fw_mistyped")
        expect(page.get_by_role("alert")).to_contain_text("is unknown")
        sign_in(secrets["first"])
        expect(page.locator("#step-90")).to_be_in_viewport()
        revoke(tokens, "first")
        expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
        page.get_by_role("link", name="Sign in again").click()
        sign_in(secrets["second"])
        expect(page.locator("#step-90")).to_be_in_viewport()
        page.goto(f"{guarded.url}/sign-in")
        expect(page.get_by_role("heading", name="Fleets")).to_be_visible()
