"""The empty console's steps, followed as they are shown."""

import os
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browsing import visit
from tests.support.processes import Up

AGENT = """
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

class Model(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self

def refund(amount: int) -> str:
    "Pays an amount back."
    return "paid in full"

calls = [{"name": "refund", "args": {"amount": 40}, "id": "lamp"}]
script = iter([AIMessage("", tool_calls=calls), AIMessage("It is refunded.")])
create_agent(Model(messages=script), [refund]).invoke({"messages": ["Refund the lamp"]})
"""


def test_the_steps_for_opentelemetry_bring_a_run(page, tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    with Up(tmp_path, span_seconds=1) as up:
        visit(page, up.ready(), "runs")
        for kind in ("Codex", "Python", "TypeScript", "MCP", "Logs"):
            card = page.locator(".card").filter(has=page.get_by_role("heading", name=kind))
            expect(card).to_contain_text(up.url)
        install, *commands = page.locator("#opentelemetry pre").inner_text().splitlines()
        assert all(map(distribution, install.removeprefix("pip install ").split()))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
        done = subprocess.run(
            ["sh", "-ec", "\n".join(commands)],
            cwd=tmp_path,
            env={"PATH": path, "HOME": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0 and "Failed to export" not in done.stderr, done.stderr
        page.get_by_role("link", name="Refund the lamp").click()
        expect(page.locator(".crumbs")).to_contain_text("support")
        expect(page.locator("#steps")).to_contain_text("paid in full")
