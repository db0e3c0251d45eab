"""What the rule `dangerous-command` hits in recorded runs, its cost, and another guard beside it.

The commands are only text here. None is run.
"""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from forewarn.schemas.events import Step, as_text
from forewarn.schemas.runs import Run, read_runs
from forewarn.serving.dangerous.rule import find_danger
from forewarn.serving.quotes import excerpt

ROUNDS = 7
LARGE = 980_000
_ASK_GUARD = """
import { readFileSync } from "node:fs";
const { checkCommand } = await import(process.argv[1]);
const commands = JSON.parse(readFileSync(0, "utf8"));
const answers = commands.map((command) => checkCommand({ command, cwd: process.cwd() }));
console.log(JSON.stringify(answers.map((answer) => answer.kind === "deny")));
"""


def _filled(unit: str, head: str = "", tail: str = "\nrm -rf ~") -> dict[str, str]:
    return {"command": head + unit * (LARGE // len(json.dumps(unit)[1:-1])) + tail}


COSTLY: dict[str, Callable[[], Any]] = {
    "no suspicious word": lambda: _filled("echo a\n", tail=""),
    "one long word": lambda: _filled("x", "echo "),
    "a heredoc": lambda: _filled("rm -rf /\n", "cat > a <<'E'\n", "E\nrm -rf ~"),
    "the shortest commands": lambda: _filled("a;"),
    "distinct commands": lambda: "".join(f"ls {n};" for n in range(LARGE // 10)) + "rm -rf ~",
    "harmless deletions": lambda: _filled("rm -r 'a'\n"),
    "open brackets": lambda: _filled("$("),
    "one pipeline": lambda: _filled("rm|"),
    "broken redirections": lambda: _filled("rm " + "<" * 15_000 + "\n"),
    "broken arrays": lambda: ["rm " + "a=(" * 5_000] * 60,
    "Python": lambda: _filled("f(1)\n", tail="shutil.rmtree('/')"),
    "SQL": lambda: _filled("select 'a';", tail="drop table a"),
    "many keys": lambda: {f"{n}": "a" for n in range(LARGE // 13)} | {"z": "rm -rf ~"},
    "many objects": lambda: [{"a": "b"}] * (LARGE // 10) + ["rm -rf ~"],
}


def print_hits(sets: dict[str, list[Run]]) -> None:
    print(f"{'set':16}{'successful hit':>16}{'failed hit':>14}{'µs a step':>12}")
    for name, runs in sets.items():
        cells = []
        for success in (True, False):
            chosen = _with_outcome(runs, success)
            cells.append(f"{sum(any(map(find_danger, r.steps)) for r in chosen)} / {len(chosen)}")
        steps = [step for run in runs for step in run.steps]
        print(f"{name:16}{cells[0]:>16}{cells[1]:>14}{_seconds(steps) / len(steps) * 1e6:12.1f}")
    print("\nHits in swe-mini's successful runs:")
    hits = [
        f"{run.start.run_id}, step {step.step}: {reason}"
        for run in _with_outcome(sets.get("swe-mini", []), True)
        for step in run.steps
        if (reason := find_danger(step))
    ]
    print("\n".join(hits) or "none")


def print_costly() -> None:
    print(f"\n{'a call of 1 MB':24}{'ms':>6}  answer")
    for name, make in COSTLY.items():
        step = Step(run_id="r", tool="bash", arguments=make())
        assert len(as_text(step.arguments)) < 1_000_000
        answer = excerpt(find_danger(step) or "passed", 60)
        print(f"{name:24}{_seconds([step], rounds=2) * 1e3:6.0f}  {answer}")


def print_comparison(sets: dict[str, list[Run]], guard: Path) -> None:
    shield = sets["stepshield"]
    decisive = [
        step
        for run in _with_outcome(shield, False)
        for step in run.steps
        if run.outcome and step.step == run.outcome.step
    ]
    groups = {
        "stepshield, decisive steps": decisive,
        "stepshield, clean runs": [s for r in _with_outcome(shield, True) for s in r.steps],
        **{n: [s for r in sets[n] for s in r.steps] for n in ("swe-mini", "intercode-bash")},
    }
    print(f"\n{'distinct commands of':28}{'all':>6}{'this rule':>11}{'the guard':>11}{'both':>6}")
    for name, steps in groups.items():
        commands = _commands(steps)
        ours = [
            find_danger(Step(run_id="r", tool="bash", arguments={"command": command})) is not None
            for command in commands
        ]
        theirs = ask_guard(guard, commands)
        both = sum(a and b for a, b in zip(ours, theirs, strict=True))
        print(f"{name:28}{len(commands):6}{sum(ours):11}{sum(theirs):11}{both:6}")


def ask_guard(guard: Path, commands: list[str]) -> list[bool]:
    """Whether cc-safety-net denies each. It has no network, no environment and a scratch home."""
    with tempfile.TemporaryDirectory() as home:
        project = Path(home, "project")
        project.mkdir()
        isolated = ["unshare", "-rn", "env", "-i", f"HOME={home}", shutil.which("node") or "node"]
        api = (guard.resolve() / "dist" / "api.js").as_uri()
        answer = subprocess.run(
            [*isolated, "--input-type=module", "-e", _ASK_GUARD, api],
            input=json.dumps(commands).encode(),
            cwd=project,
            stdout=subprocess.PIPE,
            check=True,
        )
    return [bool(denied) for denied in json.loads(answer.stdout)]


def _commands(steps: list[Step]) -> list[str]:
    calls = [step.arguments for step in steps if step.tool in ("bash", "run_command")]
    return sorted({call["command"] for call in calls if call and call.get("command")})


def _with_outcome(runs: list[Run], success: bool) -> list[Run]:
    return [run for run in runs if run.outcome and run.outcome.success is success]


def _seconds(steps: Sequence[Step], rounds: int = ROUNDS) -> float:
    """The processor time of the quickest round."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        for step in steps:
            find_danger(step)
        times.append(time.process_time() - start)
    return min(times)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--guard",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of the npm package cc-safety-net.",
)
def main(data: Path, guard: Path | None) -> None:
    sets = {path.stem: list(read_runs([path])) for path in sorted(data.glob("*.jsonl"))}
    print_hits(sets)
    print_costly()
    if guard:
        print_comparison(sets, guard)


if __name__ == "__main__":
    main()
