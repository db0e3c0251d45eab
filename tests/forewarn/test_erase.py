import json
import os
import pty

from forewarn.history.store import History
from tests.support.commands import command
from tests.support.processes import forewarn
from tests.support.runs import event, make_runs, write_runs
from tests.support.site import write


def test_it_asks_first_only_on_a_terminal(tmp_path):
    with History.in_folder(tmp_path) as history:
        write(history, event("start", "a", subject="ada"), event("start", "b", subject="bob"))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    asked = forewarn("erase", "--subject", "ada", "--data", tmp_path, stdin=terminal, status=1)
    assert "cannot be undone" in asked.stderr
    done = command("erase", "--subject", "ada", "--data", tmp_path, "--json")
    assert json.loads(done.stdout) == {"runs": 1, "dead_letters": 0}
    assert "Erased 1 run" in command("erase", "--run", "b", "--data", tmp_path).stdout
    assert "either --subject or --run" in command("erase", "--data", tmp_path, status=1).stderr


def test_a_replay_leaves_out_what_was_erased(tmp_path):
    runs, data = make_runs("default")[:3], ("--data", tmp_path / "data")
    runs[0].start.subject, runs[0].start.time = "ada", 1
    runs[2].start.subject = "ada"
    with History.in_folder(data[1]) as history:
        write(history, runs[1].start)
    command("erase", "--subject", "ada", *data)
    command("erase", "--run", runs[1].start.run_id, *data)
    done = forewarn("replay", write_runs(tmp_path / "runs.jsonl", runs), *data, "--json")
    assert {"runs": 1, "erased": 2}.items() <= json.loads(done.stdout).items()
