"""The released commit's tree, for benchmarks that run it beside this one."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.processes import ROOT

COMMIT = "6e98636"
NOW, RELEASED = "now", "released"
_LINKED = ("schemas", "serving", "history", "streams", "training")


@contextlib.contextmanager
def trees() -> Iterator[dict[str, Path]]:
    """Both run with this interpreter and its libraries."""
    command = ["git", "archive", COMMIT, "forewarn", "sdk", *_LINKED]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"git gives no tree of {COMMIT}: this needs a clone with its history")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        for name in _LINKED:
            Path(folder, "forewarn", name).symlink_to(f"../{name}")
        yield {NOW: ROOT, RELEASED: Path(folder)}


def in_turns(repeats: int) -> Iterator[str]:
    """They take turns at going first, so that a drift in the machine's speed hits both."""
    for turn in range(repeats):
        yield from (RELEASED, NOW) if turn % 2 else (NOW, RELEASED)
