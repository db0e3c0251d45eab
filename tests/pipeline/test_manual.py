"""The manual's commands work as they are written."""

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
from forewarn.settings import load_settings
from tests.support.commands import command
from tests.support.processes import Up, eventually

ROOT = Path(__file__).parents[2]
IN_ORDER = ("connecting", "acting", "auditors", "history", "operating", "architecture", "figures")
MANUAL = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in IN_ORDER)]
PAGES = [*MANUAL, *sorted((ROOT / "docs/reference").glob("*.md")), ROOT / "sdk/README.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def lines(page):
    text = re.sub(r"\\\n|\n +", " ", "".join(blocks(page, "sh")))
    return [words for line in text.splitlines() if (words := shlex.split(line, comments=True))]


def test_the_manual_from_its_first_command_to_its_last(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    alarm, ran = None, 0
    with Up(tmp_path, tables=blocks(ROOT / "docs/acting.md", "toml")[0]) as up:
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
            elif program == "forewarn" and words != ["up"]:
                command(*words)
            else:  # these install or serve, as CI and this test have
                assert program in ("make", ".", "python") or words == ["up"]
                continue
            ran += 1
        exec(blocks(ROOT / "docs/connecting.md", "python")[0], {})
        eventually(lambda: up.rows("SELECT * FROM steps WHERE result = 'refunded'"))
        up.stop()
    for words in after_the_stop:
        command(*words)
    assert ran > 35 and after_the_stop


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_names_only_what_exists(page, tmp_path):
    text = page.read_text()
    for program, *words in lines(page):
        if program == "forewarn":
            found = main
            while isinstance(found, click.Group):
                found = found.commands[words.pop(0)]
            found.make_parser(click.Context(found)).parse_args(words)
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
