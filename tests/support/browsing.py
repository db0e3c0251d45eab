"""What the browser's tests share."""

from playwright.sync_api import expect

from forewarn.history.query import query
from tests.support.processes import json_lines

DESK = {"width": 1200, "height": 800}
PHONE = {"width": 360, "height": 700}


def visit(page, site, address, name=None):
    """Returns once the page has all of its figures."""
    page.goto(f"{site.url}/{address}")
    expect(page.locator("[data-unready]")).to_have_count(0)
    if name:
        page.get_by_placeholder("Your name").fill(name)
    return page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def told(page, text):
    expect(page.locator("#toast")).to_contain_text(text)


def rows(site, sql):
    return json_lines(query(site.history, sql).decode())


def count(site, source):
    return rows(site, f"SELECT count() AS n FROM {source}")[0]["n"]
