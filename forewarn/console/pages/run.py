"""One attempt: its steps beside its risk, what was done about it, and its outcome."""

from forewarn.console import risk
from forewarn.console.pages import review
from forewarn.console.sources import Facts, Sources
from forewarn.gateway.http import Refused
from forewarn.history.run_window import Place, run_window
from forewarn.schemas.traces.transcript import NO_CONTENT_TAG


class Filter(Place, kw_only=True):
    queue: review.Moment | None = None
    """It is open as a part of the review queue that was drawn up then."""


async def show(sources: Sources, place: Filter) -> Facts:
    window = await sources.lanes.pages.look_up(lambda history: run_window(history, place))
    if window is None:
        attempt = "" if place.attempt is None else f"attempt {place.attempt} of a "
        raise Refused(404, f"history has no {attempt}run {place.id!r} in the fleet {place.fleet!r}")
    bundle = risk.only_bundle(window.points)
    manifest = (await sources.manifests([bundle])).get(bundle or "")
    key = place.id, window.outline.attempt
    return {
        "run": window,
        "bundle": bundle,
        "manifest": manifest,
        "curve": risk.curve(window, manifest.rule if manifest else None) if window.points else None,
        "no_content": NO_CONTENT_TAG in window.opening.tags,
        "turn": await review.turn(sources, place.fleet, place.queue, key) if place.queue else None,
    }
