"""`make replay-check`: replays run files many times over, and holds history against `audit`."""

import json
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from benchmarks.processes import forewarn

_STORED = """
SELECT run_id, arrayMap(v -> v.2, arraySort(groupArray((step, score)))) AS scores
FROM verdicts WHERE run_id LIKE '%{mark}' GROUP BY run_id
"""
_STEPS = "SELECT run_id, count() AS n FROM steps WHERE run_id LIKE '%{mark}' GROUP BY run_id"
_ALARMS = "SELECT * EXCEPT time FROM alarms WHERE run_id LIKE '%{mark}'"


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--copies", default=10, help="Each under fresh run ids.")
@click.option("--kafka", metavar="HOST:PORT", help="In place of the embedded broker.")
def main(files: tuple[Path, ...], copies: int, kafka: str | None) -> None:
    mark = uuid.uuid4().hex[:8]
    runs = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        path, data = Path(folder, "runs.jsonl"), ("--data", f"{folder}/data")
        with path.open("w", encoding="utf-8") as out:
            for copy in range(copies):
                for run in runs:
                    print(json.dumps(run | {"run_id": f"{run['run_id']}-{copy}-{mark}"}), file=out)
        began = time.monotonic()
        forewarn("replay", str(path), *data, *(("--kafka", kafka) if kafka else ()))
        seconds = time.monotonic() - began
        audits = forewarn("audit", str(path))
        verdicts, steps = (
            {row["run_id"]: row for row in forewarn("query", sql.format(mark=mark), *data)}
            for sql in (_STORED, _STEPS)
        )
        alarms = forewarn("query", _ALARMS.format(mark=mark), *data)
    of_run: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for alarm in alarms:
        of_run[alarm["run_id"]][alarm["id"]] = alarm

    def differs(audit: dict[str, Any]) -> bool:
        run_id = audit["run_id"]
        expected = {
            alarm["id"]: {k: v for k, v in alarm.items() if k not in ("time", "version")}
            for alarm in audit["alarms"]
        }
        return bool(
            verdicts.get(run_id, {}).get("scores", []) != audit["scores"]
            or steps.get(run_id, {}).get("n", 0) != len(audit["scores"])
            or of_run[run_id] != expected
        )

    wrong, sent = sum(map(differs, audits)), sum(len(audit["scores"]) for audit in audits)
    click.echo(
        f"{len(audits):,} runs of {sent:,} steps in {seconds:.0f} s."
        f" History has {sum(row['n'] for row in steps.values()):,} steps,"
        f" {sum(len(row['scores']) for row in verdicts.values()):,} verdicts and {len(alarms):,}"
        f" alarms. {wrong:,} runs differ from `audit`."
    )
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
