"""Pinned weights, through the hub's real client and a hub of our own."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.engines.weights import Weights, identify
from tests.support.servers import listening

OLD, NEW = "a" * 40, "b" * 40
FILES = ("config.json", "model.safetensors")


class Hub(BaseHTTPRequestHandler):
    """A file holds its own name and commit."""

    def do_GET(self):
        *_, before, last = self.path.partition("?")[0].split("/")
        if self.path.startswith("/api/"):
            commit = self.server.listed.get(last)
            body = json.dumps(
                {"id": "a/b", "sha": commit, "siblings": [{"rfilename": f} for f in FILES]}
            )
        else:
            commit, body = before, f"{last} {before}"
        self.send_response(200 if commit else 404)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(body.encode()).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def listed(monkeypatch, tmp_path):
    """The revisions that the hub knows, each with its commit."""
    with listening(ThreadingHTTPServer(("127.0.0.1", 0), Hub)) as server:
        server.listed, url = {}, f"http://127.0.0.1:{server.server_port}"
        file_url = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", file_url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server.listed


def pinned(listed, *, made_here):
    """A bundle that was made here has left the model's text files in the cache."""
    listed["main"] = OLD
    return identify("a/b")[0] if made_here else Weights("a/b", OLD)


@pytest.mark.parametrize("made_here", [True, False])
@pytest.mark.parametrize("now", [{"main": NEW, OLD: OLD}, {"main": OLD}], ids=["moved", "mirror"])
def test_the_pinned_commit_is_fetched_and_then_needs_no_hub(listed, made_here, now):
    weights = pinned(listed, made_here=made_here)
    listed.update(now)
    folder = weights.folder()
    assert (folder / "model.safetensors").read_text() == f"model.safetensors {OLD}"
    listed.clear()
    assert weights.folder() == folder


@pytest.mark.parametrize("made_here", [True, False])
def test_another_commit_is_never_taken_for_it(listed, made_here, tmp_path):
    weights = pinned(listed, made_here=made_here)
    listed["main"] = NEW
    with pytest.raises(ForewarnError, match=f"no safetensors of a/b at commit {OLD}"):
        weights.folder()
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize("made_here", [True, False])
def test_a_hub_that_gives_nothing_is_named(listed, made_here):
    weights = pinned(listed, made_here=made_here)
    listed.clear()
    with pytest.raises(ForewarnError, match="Hugging Face hub"):
        weights.folder()
