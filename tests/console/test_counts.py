"""Every count on a report's page leads to just so many runs."""

import html
import re
from datetime import timedelta

import pytest

from forewarn.console.rendering import link
from tests.support.processes import eventually
from tests.support.shop import BEGAN, shop
from tests.support.site import write

PERIOD = {"since": BEGAN + timedelta(minutes=20), "until": BEGAN + timedelta(minutes=100)}


@pytest.fixture(scope="module", autouse=True)
def _filled(site):
    write(site.history, *shop("shop"), *shop("other", 30))


@pytest.mark.parametrize(
    ("address", "least"),
    [
        (link("report", fleet="shop", **PERIOD), 20),
        (link("failures", fleet="shop", limit=4, **PERIOD), 10),
        (link("versions", fleet="shop"), 13),
        (link("pilot", fleet="shop", since=BEGAN + timedelta(minutes=85)), 10),
        (link("rule", fleet="shop", when="step == 1", runs=70), 4),
    ],
    ids=lambda value: str(value).partition("?")[0],
)
def test_each_count_leads_to_its_runs(site, address, least):
    def ready(url):
        return eventually(lambda: "data-unready" not in (text := site.page(url)) and text)

    page = ready(address)
    counts = re.findall(r'class="count" href="(.*?)">(\d+)', page)
    assert len(counts) >= least
    for href, number in set(counts):
        listed = ready(html.unescape(href))
        assert re.search(r'id="total">(\d+)', listed)[1] == number, href
