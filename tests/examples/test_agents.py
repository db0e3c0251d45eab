import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.enforcing import EXAMPLES, Case
from tests.support.processes import eventually


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*_agent.py")), ids=lambda path: path.stem)
def test_the_second_refund_waits_for_a_person(example, enforcing, monkeypatch, capsys):
    def paused():
        sql = "SELECT run_id, alarm_id FROM interventions WHERE action = 'pause' AND run_id IN "
        rows = enforcing.rows(sql + "(SELECT run_id FROM runs WHERE task LIKE '%sofa')")
        return {(row["run_id"], row["alarm_id"]) for row in rows}

    monkeypatch.setenv("FOREWARN_URL", enforcing.url)
    earlier = paused()
    running = ThreadPoolExecutor(1).submit(runpy.run_path, example, run_name="__main__")
    ((run_id, alarm),) = eventually(lambda: paused() - earlier)
    before = capsys.readouterr().out
    Case(enforcing, run_id).decide(alarm, "resume")
    running.result(60)
    assert before == "Refunded 40\n"
    assert capsys.readouterr().out == "Refunded 900\nBoth are refunded.\n"
