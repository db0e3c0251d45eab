import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from forewarn.history.store import History
from forewarn.serving.store import BundleStore
from forewarn_sdk import Forewarn
from tests.real_parts import cannot_have
from tests.support.browsing import DESK
from tests.support.enforcing import FLEET, Case
from tests.support.site import serving

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
expect.set_options(timeout=60_000)


# Not for the session: while Playwright is open, this thread cannot run another event loop.
@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        cannot_have("Chromium", "there is no `chromium` on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def reader(browser):
    """Opens a page in a browser of its own, as another person would."""
    faults = []

    def open_page():
        page = stack.enter_context(browser.new_context(viewport=DESK)).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        page.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r))
        return page

    with contextlib.ExitStack() as stack:
        yield open_page
    assert not faults


@pytest.fixture
def page(reader):
    return reader()


@pytest.fixture
def refund(enforcing):
    """Starts an agent whose refund a rule pauses."""
    with (
        Forewarn(enforcing.url, fleet=FLEET, timeout=30, on_fault="stop", max_pause=60) as client,
        ThreadPoolExecutor() as threads,
    ):

        def begin():
            run = client.run("Refund the sofa")

            def work():
                with run, run.gate("refund", {"amount": 900}) as call:
                    call.result = "the money is back"
                return call.result

            return Case(enforcing, run.id), threads.submit(work)

        yield begin


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with (
        History.in_folder(folder) as history,
        serving(history, BundleStore(folder / "bundles")) as served,
    ):
        yield served
