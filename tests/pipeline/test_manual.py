"""The manual's commands work as they are written."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click
import pytest

from forewarn.cli import main
from forewarn.cli.overview import GROUPS
from forewarn.settings import load_settings
from infra import reference
from tests.support.commands import command
from tests.support.processes import FOREWARN, Up, eventually

ROOT = Path(__file__).parents[2]
IN_ORDER = ("connect", "write-rules", "answer-alarms", "train", "operate")
MANUAL = [
    *(ROOT / f"docs/guides/{name}.md" for name in IN_ORDER),
    ROOT / "docs/reference/history.md",
]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("sdk/README.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def lines(page):
    text = re.sub(r"\\\n|\n +", " ", "".join(blocks(page, "sh")))
    return [words for line in text.splitlines() if (words := shlex.split(line, comments=True))]


def test_the_guides_from_their_first_command_to_their_last(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    alarm, ran = None, 0
    with Up(tmp_path, tables=blocks(ROOT / "docs/guides/answer-alarms.md", "toml")[0]) as up:
        up.ready()
        after_the_stop = []
        for words in (words for page in MANUAL for words in lines(page)):
            words = [w.replace("http://127.0.0.1:8470", up.url) for w in words]
            program, *words = [alarm if w == "ALARM_ID" else os.path.expandvars(w) for w in words]
            if program == "export":
                for word in words:
                    monkeypatch.setenv(*word.split("=", 1))
            elif program == "curl":
                curl = ["curl", "--silent", "--noproxy", "*", *words]
                body = json.loads(subprocess.run(curl, capture_output=True, check=True).stdout)
                assert "error" not in body, words
                alarm = body.get("alarm_id", alarm)
            elif program == "forewarn" and "--data" in words:
                after_the_stop.append(words)
            else:
                assert program == "forewarn"
                command(*words)
            ran += 1
        exec(blocks(ROOT / "docs/guides/connect.md", "python")[0], {})
        eventually(lambda: up.rows("SELECT * FROM steps WHERE result = 'refunded'"))
        up.stop()
    for words in after_the_stop:
        command(*words)
    assert ran > 25 and after_the_stop


def test_the_tutorial_gives_what_it_shows(tmp_path):
    """In a shell, and with each edit of the settings."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path := tmp_path / "tutorial").mkdir()
    path = f"{Path(FOREWARN).parent}{os.pathsep}{os.defpath}"
    variables, up, printed = {"PATH": path, "HOME": str(tmp_path)}, None, ""
    taken = 'forewarn_settings_reloads_total{result="taken"}'
    page = (ROOT / "docs/tutorial.md").read_text()
    with contextlib.ExitStack() as stack:
        for language, text in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
            if language == "text":
                assert text.strip() in printed
            elif language == "toml":
                (tmp_path / "forewarn.toml").write_text(settings := text)
                if up:
                    before = up.metric(taken)
                    up.configure(settings)
                    eventually(lambda: up.metric(taken) > before)  # noqa: B023
            elif text.startswith("forewarn up "):
                up = stack.enter_context(Up(tmp_path, tables=settings)).ready()
                variables["FOREWARN_URL"] = up.url
            else:
                if "ALARM_ID" in text:
                    text = text.replace("ALARM_ID", json.loads(printed)["alarm_id"])
                if up:
                    text = text.replace("http://127.0.0.1:8470", up.url)
                done = subprocess.run(
                    ["sh", "-ec", text], cwd=tmp_path, env=variables, capture_output=True, text=True
                )
                assert done.returncode == 0, (text, done.stderr)
                printed = done.stdout
    assert "Advice" in printed


def test_the_generated_reference_is_current():
    for path, text in reference.pages().items():
        assert path.read_text() == text, "run `make reference`"


def test_each_command_is_in_a_group_and_has_an_example_that_parses():
    assert sorted(name for names in GROUPS.values() for name in names) == sorted(main.commands)
    for name, group in main.commands.items():
        for words in (name, *(f"{name} {below}" for below in getattr(group, "commands", ()))):
            example = command(*words.split(), "--help").stdout.partition("Example:")[2]
            assert example.split()[: len(words.split()) + 1] == ["forewarn", *words.split()]
            parse(shlex.split(example)[1:])


def parse(words):
    found = main
    while isinstance(found, click.Group):
        found = found.commands[words.pop(0)]
    found.make_parser(click.Context(found)).parse_args(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_names_only_what_exists(page, tmp_path):
    text = page.read_text()
    for program, *words in lines(page):
        if program == "forewarn":
            parse(words)
    targets = " ".join(re.findall(r"^([a-z -]+):", (ROOT / "Makefile").read_text(), re.M)).split()
    assert set(re.findall(r"(?:^|`)make ([a-z-]+)", text, re.M)) <= set(targets)
    for block in blocks(page, "toml"):
        if not block.startswith("[tokens."):
            (tmp_path / "f.toml").write_text(block)
            load_settings(tmp_path / "f.toml", {}, {})
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], path
