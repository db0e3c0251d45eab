"""`make wheels`: both distributions, from a clean export of the tree."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

ROOT = Path(__file__).parents[2]
PROJECTS = {"forewarn": ".", "forewarn_sdk": "sdk"}
"""Each distribution's folder."""

_SECONDS = 900
_NOT_PASSED_ON = ("FOREWARN_", "GIT_", "PIP_CONSTRAINT", "PYTHONPATH")


def run(*command: str | Path, cwd: Path) -> str:
    """Returns its standard output."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_PASSED_ON)}
    named = " ".join(map(str, command))
    try:
        done = subprocess.run(
            command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise click.ClickException(f"`{named}` did not finish: {error}") from None
    if done.returncode:
        raise click.ClickException(f"`{named}` failed:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout


def export(tree: Path, into: Path) -> None:
    """Copies what .gitignore does not name, committed or not, and commits it to a new repository.

    An old `build` or egg-info folder would put files into a wheel that a user's build lacks.
    """
    into.mkdir()
    run("git", "init", "--quiet", cwd=into)
    listing = ("ls-files", "-z", "--others", "--exclude-standard")
    names = run("git", f"--git-dir={into / '.git'}", f"--work-tree={tree}", *listing, cwd=tree)
    for name in names.split("\0"):
        if (tree / name).is_file():
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tree / name, into / name)
    run("git", "add", "--all", cwd=into)
    author = ("-c", "user.name=Forewarn", "-c", "user.email=", "-c", "commit.gpgsign=false")
    run("git", *author, "commit", "--quiet", "--no-verify", "--message=Export", cwd=into)


def build(exported: Path, out: Path) -> dict[str, Path]:
    """Each distribution's wheel."""
    out.mkdir(parents=True, exist_ok=True)
    wheels = {}
    for name, folder in PROJECTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            # With no --wheel it builds from a source archive, and leaves no `build` in the export.
            run(sys.executable, "-m", "build", "--outdir", scratch, folder, cwd=exported)
            (wheel,) = Path(scratch).glob("*.whl")
            wheels[name] = Path(shutil.copy(wheel, out))
    return wheels


@click.command()
@click.argument("out", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
def main(out: Path) -> None:
    """Write the wheels of forewarn and forewarn-sdk to DIR."""
    with tempfile.TemporaryDirectory() as scratch:
        export(ROOT, exported := Path(scratch, "tree"))
        for wheel in build(exported, out).values():
            click.echo(f"{wheel} ({wheel.stat().st_size // 1000:,} kB)")


if __name__ == "__main__":
    main()
