import re

from tests.support.enforcing import EXAMPLES, Case
from tests.support.processes import eventually


def test_the_sdks_first_example(enforcing, monkeypatch):
    monkeypatch.setenv("FOREWARN_URL", enforcing.url)
    page = (EXAMPLES.parent / "docs/reference/sdk.md").read_text()
    names = {"refund": "paid {}".format, "messages": []}
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[0], names)
    case = Case(enforcing, names["run"].id)
    eventually(lambda: case.rows("outcomes"))
    eventually(lambda: "paid 40" in str(case.rows("steps")))
