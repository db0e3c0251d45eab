"""Runs each target in a process of its own, one at a time, and reports what libFuzzer saw."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.fuzz import seeds

ROOT = Path(__file__).parents[2]
INPUT_BYTES = 16_384
INPUT_SECONDS = 25
MEMORY_MB = 2_048
_FAULTS = {"crashes": "crash-*", "hangs": "timeout-*", "out_of_memory": "oom-*"}


def fuzz(target: str, seconds: int, seed: int, out: Path) -> dict[str, int]:
    """A run ends at its first fault, whose input stays in `out` beside the log."""
    out.mkdir(parents=True)
    log = out / "log"
    with tempfile.TemporaryDirectory() as scratch, log.open("wb") as output:
        corpus, words = Path(scratch, "corpus"), Path(scratch, "words")
        corpus.mkdir()
        for number, example in enumerate(seeds.SEEDS[target]()):
            (corpus / str(number)).write_bytes(example)
        escaped = ("".join(f"\\x{b:02x}" for b in word.encode()) for word in seeds.words(target))
        words.write_text("".join(f'"{word}"\n' for word in escaped))
        flags = {
            "max_total_time": seconds,
            "seed": seed,
            "dict": words,
            "max_len": INPUT_BYTES,
            "timeout": INPUT_SECONDS,
            "rss_limit_mb": MEMORY_MB,
            "artifact_prefix": f"{out.resolve()}/",
            "print_final_stats": 1,
        }
        command = [sys.executable, "-m", "benchmarks.fuzz.engine", target, str(corpus)]
        command += [f"-{name}={value}" for name, value in flags.items()]
        done = subprocess.run(
            command, stdout=output, stderr=output, cwd=ROOT, timeout=seconds + 300
        )
    text = log.read_text(errors="replace")

    def last(pattern: str) -> int:
        return int([0, *re.findall(pattern, text)][-1])

    return {
        "status": done.returncode,
        "seconds": last(r"Done \d+ runs in (\d+) second"),
        "executions": last(r"number_of_executed_units: (\d+)"),
        "edges_of_seeds": last(r"INITED cov: (\d+)"),
        "edges": last(r" cov: (\d+)"),
        "peak_mb": last(r"peak_rss_mb: +(\d+)"),
    } | {name: len(list(out.glob(pattern))) for name, pattern in _FAULTS.items()}


@click.command()
@click.argument("targets", nargs=-1, type=click.Choice(list(seeds.SEEDS)))
@click.option("--seconds", default=600, type=click.IntRange(1), help="For each target.")
@click.option("--seed", default=0, help="libFuzzer's. With 0 it picks one, and logs it.")
def main(targets: tuple[str, ...], seconds: int, seed: int) -> None:
    """Fuzz the readers. A JSON line for each, and status 1 after any fault."""
    (ROOT / ".cache" / "fuzz").mkdir(parents=True, exist_ok=True)
    folder, failed = Path(tempfile.mkdtemp(dir=ROOT / ".cache" / "fuzz")), False
    for target in dict.fromkeys(targets or seeds.SEEDS):
        figures = fuzz(target, seconds, seed, folder / target)
        click.echo(json.dumps({"target": target} | figures))
        if figures["status"]:
            failed = True
            click.echo(f"{target} failed: its log and input are in {folder / target}", err=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
