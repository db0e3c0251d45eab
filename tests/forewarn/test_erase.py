import json
import os
import pty

from forewarn.history.store import History
from tests.support.commands import command
from tests.support.processes import forewarn
from tests.support.runs import event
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
