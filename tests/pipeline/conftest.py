import pytest

from tests.support.bundles import ROGUE_THRESHOLD, variant
from tests.support.commands import command
from tests.support.processes import Up, fresh_prefix

RULES = """
[[fleets.NAME.rules]]
name = "big-refund"
when = 'tool == "refund" && arguments.amount > 500'
action = "pause"

[[fleets.NAME.rules]]
name = "by-tool"
when = 'tool == "trip"'
"""
FLEETS = "".join(
    f"[fleets.{name}]\n{settings}\n{RULES.replace('NAME', name)}"
    for name, settings in {
        "paused": 'mode = "enforce"\naction = "pause"',
        "audited": 'mode = "enforce"\naction = "pause"\nact_uncalibrated = true',
        "warned": 'mode = "enforce"\naction = "warn"',
        "undone": 'mode = "enforce"\naction = "rollback"',
        "hasty": 'mode = "enforce"\naction = "stop"\npause_seconds = 0.5',
        "watched": 'action = "stop"',
    }.items()
)


@pytest.fixture(scope="package", params=["embedded", "apache-kafka"])
def up(request, tmp_path_factory):
    """All roles in one process. Each test keeps to a fleet of its own."""
    servers = request.getfixturevalue("kafka") if request.param == "apache-kafka" else None
    folder = tmp_path_factory.mktemp("up")
    strict = variant(folder, ROGUE_THRESHOLD).folder
    for fleet in ("audited", "warned"):
        command("promote", strict, "--fleet", fleet, "--new", "--bundles", folder / "bundles")
    with Up(
        folder,
        kafka=servers,
        topic_prefix=fresh_prefix(),
        gap_seconds=3,
        bundles=str(folder / "bundles"),
        tables=FLEETS,
    ) as system:
        yield system.ready()
        system.stop()
        assert "Traceback" not in system.log.read_text()
