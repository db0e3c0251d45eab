"""`make bench-masking`: what the masking of secrets takes from public runs, and what it costs."""

import difflib
import re
import statistics
from collections import Counter, defaultdict
from pathlib import Path

import click
import msgspec

from benchmarks import fleet
from benchmarks.fleet import Site
from benchmarks.gateway import pace
from benchmarks.processes import report, spread
from benchmarks.worker import steps_per_second
from benchmarks.workload import renamed
from forewarn.schemas.masking import SECRETS
from forewarn.schemas.runs import read_runs

_PIECES = re.compile(r"""[\s"'\\,;=:]+""")
_PROGRAMS = {"masked": "forewarn", "unmasked": "benchmarks.unmasked"}


def taken(file: Path) -> tuple[int, int, Counter[str]]:
    """Its steps, those that are changed, and the words that they lose."""
    steps = [step for run in read_runs([file], as_sent=True) for step in run.steps]
    changed, words = 0, Counter[str]()
    for step in steps:
        if (masked := SECRETS.of(step)) is not step:
            changed += 1
            sent, left = (_PIECES.split(msgspec.json.encode(s).decode()) for s in (step, masked))
            for kind, start, end, _, _ in difflib.SequenceMatcher(None, sent, left).get_opcodes():
                words.update([" ".join(sent[start:end])] * (kind in ("replace", "delete")))
    return len(steps), changed, words


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.option("--repeats", default=3, help="Rates are the median of this many turns.")
@click.option("--copies", default=8, help="Of StepShield's runs, in each turn.")
def main(data: Path, repeats: int, copies: int) -> None:
    for file in sorted(data.glob("*.jsonl")):
        steps, changed, words = taken(file)
        click.echo(f"{file.stem}: {changed:,} of {steps:,} steps lose {words.total():,} values")
        for word, count in words.most_common():
            click.echo(f"{count:>8}  {word[:70]}")
    if not repeats:
        return
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    runs = list(read_runs([data / "stepshield.jsonl"], as_sent=True))
    sent = list(fleet.requests(renamed(runs, copies), 1, 1))
    with fleet.kafka() as (servers, _):
        for turn in range(repeats):
            for name, program in sorted(_PROGRAMS.items(), reverse=bool(turn % 2)):
                site = Site(servers, program=program)
                rates["worker", name].append(steps_per_second(site, runs, 2 * copies, 10))
                with Site(servers, program=program, backlog_records=10**9).role("gateway") as role:
                    rates["gateway", name].append(pace(role, sent)[0])
    for (role_name, name), found in rates.items():
        click.echo(f"{role_name}, {name}: {spread(found)} steps/s")
    for role_name in ("worker", "gateway"):
        masked, unmasked = (statistics.median(rates[role_name, name]) for name in _PROGRAMS)
        report(f"{role_name}: masked / unmasked", masked / unmasked, 0.85, at_least=True)


if __name__ == "__main__":
    main()
