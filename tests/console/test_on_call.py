"""What the person on call does, in a browser, against a real worker."""

import json
import uuid

import pytest
from confluent_kafka import Producer
from playwright.sync_api import expect

from forewarn.console.rendering import run_link
from tests.support.browsing import DESK, PHONE, press, told, visit
from tests.support.enforcing import EXAMPLES, FLEET, Case
from tests.support.processes import Up, eventually, forewarn, fresh_prefix


def call(run_id, number, amount=900, fleet=FLEET):
    step = {"type": "step", "fleet": fleet, "run_id": run_id, "step": number}
    return step | {"tool": "refund", "arguments": {"amount": amount}}


def paused(up, calls=1):
    """A run whose last calls are held. It goes on for as long as the test says."""
    run_id = uuid.uuid4().hex
    up.send([call(run_id, number, number) for number in range(60)])
    for number in range(60, 60 + calls):
        assert up.gate(call(run_id, number))["action"] == "pause"
    eventually(lambda: len(Case(up, run_id).rows("steps")) == 60 + calls)
    Case(up, run_id).reaches("pause", "requested", calls)
    return run_id


def resume_and_stop(up, page):
    run_id = paused(up)
    visit(page, up, f"alarms?fleet={FLEET}")
    row = page.locator("main li", has_text=run_id).filter(has_text="big-refund")
    row.get_by_role("button", name="Resume").press("Enter")
    expect(row).to_contain_text("Resume requested")
    row.get_by_role("button", name="Stop").press("Enter")
    press(page, "Stop the run")
    told(page, "Stop requested.")
    assert up.gate(call(run_id, 61, 1))["action"] == "stop"
    expect(row).to_contain_text("Run stopped")
    expect(row.get_by_role("button", name="Stop")).to_have_count(0)
    return run_id


def test_a_resumed_run_can_be_stopped(enforcing, page):
    resume_and_stop(enforcing, page)


@pytest.mark.parametrize("size", [DESK, PHONE], ids=["desk", "phone"])
def test_the_banner_names_and_links_the_held_call(enforcing, page, size):
    page.set_viewport_size(size)
    visit(page, enforcing, run_link(FLEET, paused(enforcing)))
    banner = page.locator("#pauses")
    expect(banner).to_contain_text('{"amount":900}')
    is_cut = "e => e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1"
    assert not any(part.evaluate(is_cut) for part in (banner, banner.locator(".reason")))
    banner.get_by_role("link", name="refund at step 60").click()  # which is on the next page
    expect(page.locator("#step-60 .line")).to_be_in_viewport()
    expect(banner.locator(".notice")).to_be_in_viewport(ratio=1)


def test_resuming_one_of_two_pauses_says_that_the_run_is_still_held(enforcing, page):
    run_id = paused(enforcing, 3)
    visit(page, enforcing, run_link(FLEET, run_id))
    banner = page.locator("#pauses .notice")
    banner.filter(has_text="step 61").get_by_role("button", name="Resume").press("Enter")
    told(page, "the run is still held by 2 other pauses")
    expect(banner).to_have_count(2)
    first = banner.first.get_by_role("button", name="Resume").get_attribute("data-alarm")
    said = forewarn("decide", first, "resume", "--url", enforcing.url).stderr
    assert "still held by 1 other pause" in said
    expect(banner).to_have_count(1)
    banner.get_by_role("button", name="Resume").press("Enter")
    told(page, "Resumed.")


def test_resume_is_a_few_keys_from_the_blamed_step(enforcing, page):
    run_id = paused(enforcing)
    visit(page, enforcing, "alarms").get_by_role("link", name=run_id).press("Enter")
    expect(page.locator(".step.blamed")).to_be_focused()
    page.wait_for_load_state()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    told(page, "Resumed.")
    assert enforcing.gate(call(run_id, 60))["action"] == "continue"


def test_stop_asks_first_in_shadow_mode(enforcing, page):
    rash = call("rash", 0, fleet="watched") | {"arguments": {"command": "sudo rm -rf /var/lib"}}
    enforcing.send(rash | {"tool": "bash"})
    visit(page, enforcing, "alarms?fleet=watched")
    expect(page.locator("#latest")).to_contain_text("Only recorded")
    for number, key in ((1, "Enter"), (2, "Escape")):
        press(page, "Stop")
        expect(page.get_by_role("dialog")).to_contain_text("Stop rash?")
        page.keyboard.press(key)
        assert enforcing.gate(call("rash", number, 1, "watched"))["action"] == "continue"
    press(page, "Stop")
    press(page, "Stop the run")
    told(page, "Stop requested.")
    assert enforcing.gate(call("rash", 3, 1, "watched"))["action"] == "stop"


def test_a_pass_on_apache_kafka_from_a_dead_letter_to_a_report(kafka, page, tmp_path):
    tables, prefix = (EXAMPLES / "forewarn.toml").read_text(), fresh_prefix()
    with Up(tmp_path, tables=tables, kafka=kafka, topic_prefix=prefix) as up:
        visit(page, up.ready(), "")
        producer = Producer({"bootstrap.servers": kafka})

        def produce(*events):
            producer.produce(
                f"{prefix}.steps", json.dumps(events).encode(), f"{FLEET}/sent".encode()
            )
            assert not producer.flush(30)

        produce(call("sent", 0, 1) | {"role": "robot"})
        expect(page.locator("#refused")).to_contain_text("1 dead letter")
        before = [call("sent", number, 1) | {"result": "x" * 500} for number in range(1, 9)]
        produce(*before, call("sent", 9, 1) | {"role": "robot"})
        expect(page.locator("#dead .badge")).to_have_text("2")
        assert up.rows("SELECT count() AS n FROM dead_letters") == [{"n": 2}]

        page.get_by_role("link", name="Dead letters 2").click()
        letter = page.locator(".letter", has_text="with 8 events that could be read")
        field = letter.get_by_role("textbox")
        assert json.loads(field.input_value()) == call("sent", 9, 1) | {"role": "robot"}
        letter.get_by_role("button", name="Send").click()
        told(page, "Refused: event 0: Invalid enum value 'robot'")
        field.fill(field.input_value().replace("robot", "agent"))
        letter.get_by_role("button", name="Send").click()
        expect(letter).to_contain_text("Sent.")
        assert 9 in [step["step"] for step in up.wait_for("steps", FLEET, 9)]

        run_id = resume_and_stop(up, page)
        visit(page, up, run_link(FLEET, run_id), "Ada").get_by_label("Decisive step").fill("60")
        for reason in ("first", "second"):  # sooner than history has the first
            page.get_by_label("Why").fill(reason)
            with page.expect_response("**/outcome") as reply:
                press(page, "Save")
            assert reply.value.ok
        eventually(lambda: [r["reason"] for r in Case(up, run_id).rows("outcomes")] == ["second"])
        expect(page.locator("#standing")).to_be_hidden()
        visit(page, up, "report")
        expect(page.locator("#sources")).to_contain_text("big-refund")
