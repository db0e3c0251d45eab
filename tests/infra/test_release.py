"""The parts of `make release-check` that need no download."""

from infra.release.check import faults_of, sources
from infra.release.wheels import export

PROJECT = '[tool.setuptools.package-dir]\nforewarn = "forewarn"\n"forewarn.history" = "history"\n'


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_an_installation_is_compared_with_a_tree_that_needs_no_git_folder(tmp_path):
    code = dict.fromkeys(["forewarn/a.py", "history/b.sql", "sdk/forewarn_sdk/c.py"], "new")
    rest = {
        "pyproject.toml": PROJECT,
        "LICENSE": "terms",
        ".gitignore": "*.old",
        "history/d.old": "",
    }
    write(tmp_path / "checkout", code | rest)
    export(tmp_path / "checkout", tree := tmp_path / "tree")
    assert [*sources(tree)] == ["forewarn/a.py", "forewarn/history/b.sql", "forewarn_sdk/c.py"]

    licence = {"forewarn-1.dist-info/licenses/LICENSE": "terms"}
    write(site := tmp_path / "site", licence | {"forewarn/a.py": "old", "forewarn_sdk/c.py": "new"})
    assert [fault.partition(":")[0] for fault in faults_of(site, tree)] == [
        "forewarn/a.py is not the tree's",
        "forewarn/history/b.sql is missing",
        "forewarn_sdk lacks the licence",
    ]
