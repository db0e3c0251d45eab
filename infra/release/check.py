"""`make release-check`: installs as a user would, with no constraints, and runs the demo."""

import json
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from infra.release.wheels import PROJECTS, ROOT, build, export, run

FRAMEWORKS = ("langgraph", "langchain", "openai-agents", "pydantic-ai")

_SITE = "import sysconfig; print(sysconfig.get_path('purelib'))"
_TORCH = "import importlib.util; print(importlib.util.find_spec('torch') is not None)"


def sources(tree: Path) -> dict[str, bytes]:
    """Every file of the tree's packages, by the path under which it must be installed."""
    project = tomllib.loads((tree / "pyproject.toml").read_text(encoding="utf-8"))
    folders = project["tool"]["setuptools"]["package-dir"] | {"forewarn_sdk": "sdk/forewarn_sdk"}
    return {
        Path(*package.split("."), file.relative_to(tree / folder)).as_posix(): file.read_bytes()
        for package, folder in folders.items()
        for file in _files(tree / folder)
    }


def faults_of(site: Path, tree: Path) -> Iterator[str]:
    """How the files in site-packages differ from the tree's."""
    wanted = sources(tree)
    installed = {
        file.relative_to(site).as_posix(): file.read_bytes()
        for name in PROJECTS
        for file in _files(site / name)
    }
    for name in sorted(wanted.keys() | installed.keys()):
        if name not in installed:
            yield f"{name} is missing: see `package-data` in pyproject.toml"
        elif installed[name] != wanted.get(name):
            yield f"{name} is not the tree's"
    for name in PROJECTS:
        licences = site.glob(f"{name}-*.dist-info/licenses/LICENSE")
        if [file.read_bytes() for file in licences] != [(tree / "LICENSE").read_bytes()]:
            yield f"{name} lacks the licence"


def _files(folder: Path) -> list[Path]:
    return [f for f in folder.rglob("*") if f.is_file() and "__pycache__" not in f.parts]


def try_out(sdk: str | Path, server: str | Path, tree: Path) -> Iterator[str]:
    """In a new environment. The SDK comes first, since it must stand alone."""
    with tempfile.TemporaryDirectory(prefix="forewarn-release-") as scratch:
        home = Path(scratch)
        run(sys.executable, "-m", "venv", "env", cwd=home)
        python = home / "env" / "bin" / "python"

        def install(*requirements: str | Path) -> None:
            run(python, "-m", "pip", "install", "--no-compile", *requirements, cwd=home)
            run(python, "-m", "pip", "check", cwd=home)

        install(sdk)
        run(python, "-c", "import forewarn_sdk", cwd=home)
        began = time.monotonic()
        install(server)
        seconds, site = time.monotonic() - began, Path(run(python, "-c", _SITE, cwd=home).strip())
        faults = [*faults_of(site, tree)]
        if run(python, "-c", _TORCH, cwd=home).strip() != "False":
            faults.append("torch is installed")
        _refuse(faults)
        size = sum(file.stat().st_size for file in _files(site)) / 1e9
        yield f"it takes {size:.2f} GB and {seconds:.0f} s, and {_demo(python)} with no torch"
        # Alone, so that pip takes their newest. `pip check` then says if ours still fit.
        install("--upgrade", *FRAMEWORKS)
        listed = json.loads(run(python, "-m", "pip", "list", "--format=json", cwd=home))
        names = ", ".join(f"{p['name']} {p['version']}" for p in listed if p["name"] in FRAMEWORKS)
        yield f"beside {names}, {_demo(python)}"


def _demo(python: Path) -> str:
    demo = json.loads(run(python.with_name("forewarn"), "demo", "--json", cwd=python.parents[2]))
    if not (demo["verdicts"] >= demo["steps"] > 0 and demo["alarms"] and not demo["unaudited"]):
        _refuse([f"the demo did not audit every step and raise an alarm: {demo}"])
    return f"the demo audited {demo['steps']} steps"


def _refuse(faults: Sequence[str]) -> None:
    if faults:
        raise click.ClickException("\n".join(faults))


@click.command()
def main() -> None:
    """Try the wheels and a git URL, each in a new environment outside the checkout."""
    with tempfile.TemporaryDirectory() as scratch:
        export(ROOT, tree := Path(scratch, "tree"))
        wheels, url = build(tree, Path(scratch, "dist")), f"git+{tree.as_uri()}"
        ways: dict[str, tuple[str | Path, str | Path]] = {
            "the wheels": (wheels["forewarn_sdk"], wheels["forewarn"]),
            "a git URL": (f"{url}#subdirectory=sdk", url),
        }
        for way, (sdk, server) in ways.items():
            click.echo(f"From {way}, with all {len(sources(tree))} files and the licences:")
            for result in try_out(sdk, server, tree):
                click.echo(f"  {result}")


if __name__ == "__main__":
    main()
