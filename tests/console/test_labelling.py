"""Outcomes and marks, as reviewers give them in a browser."""

import json

import pytest
from playwright.sync_api import expect

from forewarn.history import attempts
from forewarn.history.query import query
from tests.support.browsing import press, rows, told, visit
from tests.support.runs import event
from tests.support.site import Recording, alarm, write


def steps(run_id, numbers):
    return [event("step", run_id, step=n, agent=f"agent{n}", message="Hi") for n in numbers]


def saved(site, page, run_id):
    with page.expect_response("**/outcome") as reply:
        press(page, "Save")
    assert reply.value.ok, reply.value.text()
    return standing(site, run_id)


def standing(site, run_id):
    sql = f"SELECT success, step, agent, reason FROM outcomes WHERE run_id = '{run_id}'"
    return tuple(rows(site, sql)[0].values())


def test_a_decisive_step_on_another_page_gets_its_own_agent(site, page):
    label = event("outcome", "long", success=False, step=172, agent="agent172")
    write(site.history, *steps("long", range(230)), label)
    visit(page, site, "run?id=long&first=150").get_by_label("Decisive step").fill("41")
    assert saved(site, page, "long") == (False, 41, "agent41", None)
    expect(page.get_by_label("Agent at fault")).to_have_value("agent41")
    page.get_by_label("Decisive step").fill("230")
    press(page, "Save")
    told(page, "the run has no step 230: its last is 229")


@pytest.mark.parametrize("success", [False, None])
def test_an_agent_with_no_step_and_a_reason_of_two_lines_are_kept(site, page, success):
    run_id, fields = f"kept-{success}", {"agent": "planner", "reason": "\nOne.\nTwo."}
    write(site.history, *steps(run_id, [0]), event("outcome", run_id, success=success, **fields))
    visit(page, site, f"run?id={run_id}")
    assert saved(site, page, run_id) == (success, None, *fields.values())


@pytest.mark.parametrize(("word", "success"), [("Succeeded", True), ("Unknown", None)])
def test_only_a_failure_keeps_its_step_and_agent(site, page, word, success):
    label = event("outcome", word, success=False, step=0, agent="agent0", reason="why")
    write(site.history, *steps(word, [0]), label)
    visit(page, site, f"run?id={word}").get_by_label("The run").select_option(label=word)
    assert saved(site, page, word) == (success, None, None, "why")


def test_a_step_that_came_while_the_page_was_open_can_be_decisive(site, page):
    write(site.history, *steps("growing", [0]))
    visit(page, site, "run?id=growing").get_by_label("Why").fill("typed before")
    write(site.history, *steps("growing", [1, 2]))
    press(page, "Set step 2 as decisive")
    assert saved(site, page, "growing") == (False, 2, "agent2", "typed before")


def test_the_second_of_two_reviewers_is_shown_the_firsts_change(site, reader):
    write(site.history, *steps("shared", [0, 1]))
    ada, bob = (visit(reader(), site, "run?id=shared", name) for name in ("Ada", "Bob"))
    bob.get_by_label("The run").select_option(label="Succeeded")
    bob.get_by_label("Why").fill("fine")
    ada.get_by_label("Decisive step").fill("1")
    ada.get_by_label("Why").fill("rash")
    first = saved(site, ada, "shared")
    press(bob, "Save")
    told(bob, "Ada has changed the outcome")
    expect(bob.locator("#standing")).to_contain_text("to Failed, at step 1, by agent1. rash")
    expect(bob.get_by_label("Why")).to_have_value("fine")
    assert standing(site, "shared") == first

    press(bob, "Save mine over it")
    expect(ada.locator("#standing")).to_contain_text("Bob has changed the outcome to Succeeded")
    press(ada, "Take theirs")
    assert saved(site, ada, "shared") == (True, None, None, "fine")


def test_a_stale_form_is_refused_also_while_history_is_behind(site, monkeypatch):
    async def unrecorded(self, events):
        pass

    def save(replaces, by):
        form = {"fleet": "default", "run_id": "lagging", "attempt": 0, "success": True}
        return site.client.post("/outcome", json=form | {"replaces": replaces, "by": by})

    write(site.history, *steps("lagging", [0]))
    monkeypatch.setattr(Recording, "publish", unrecorded)
    first, second = save("", "Ada"), save("", "Bob")
    assert second.status_code == 409 and "Ada has changed" in second.text
    assert save(first.json()["revision"], "Ada").status_code == 200


@pytest.mark.parametrize("names", [("Ada", "Bob"), (None, None)])
def test_a_mark_can_be_undone_and_a_disagreement_shows(site, reader, names):
    fleet = f"marked-{names[0]}"
    step = event("step", fleet=fleet, step=0)
    write(site.history, step, alarm(step, "check:loop"))
    ada = visit(reader(), site, f"alarms?fleet={fleet}", names[0])
    bob = visit(reader(), site, f"run?fleet={fleet}&id=r", names[1])

    def counts():
        (listed,) = json.loads(site.page("/v1/alarms", fleet=fleet))["items"]
        (attempt,) = attempts.of_fleet(lambda sql: query(site.history, sql), fleet)
        return listed["correct"], attempt.sound_steps

    press(ada, "Right")
    expect(bob.locator(".markers")).to_contain_text("says right")
    expect(bob.get_by_role("button", name="Right", pressed=False)).to_be_visible()
    bob.get_by_role("button", name="Wrong").press("Enter")
    expect(ada.locator(".markers")).to_contain_text("Disputed")
    expect(ada.get_by_role("button", name="Right", pressed=True)).to_be_visible()
    assert counts() == (False, 1)
    bob.get_by_role("button", name="Undo").press("Enter")
    expect(ada.locator(".markers")).not_to_contain_text("Disputed")
    assert counts() == (True, 0)
    ada.get_by_role("button", name="Right", pressed=True).press("Enter")
    expect(ada.locator(".markers")).to_have_count(0)
    assert counts() == (None, 0)


def test_what_is_typed_outlasts_choosing_a_step_and_paging(site, page):
    write(site.history, *steps("drafted", range(60)))
    visit(page, site, "run?id=drafted").get_by_label("Agent at fault").fill("planner")
    page.get_by_label("Decisive step").fill("1")
    page.get_by_label("Why").fill("half a thought")
    page.get_by_role("link", name="Later").click()
    told(page, "not saved yet")
    assert saved(site, page, "drafted") == (False, 1, "planner", "half a thought")


def test_an_attempt_may_be_blamed_on_a_step_that_it_took_over(site, page):
    write(site.history, *steps("again", [0, 1]), event("start", "again", attempt=1, from_step=2))
    visit(page, site, "run?id=again").get_by_label("Decisive step").fill("1")
    assert saved(site, page, "again") == (False, 1, "agent1", None)
