"""Writes a fitted `fast` auditor as a bundle, with its card."""

from collections.abc import Sequence
from pathlib import Path

from forewarn.serving.bundle import Bundle, load_bundle, save_bundle
from forewarn.serving.fast import features
from forewarn.serving.fast.auditor import WEIGHTS, FastAuditor
from forewarn.serving.manifest import Calibration, Manifest, Sample
from forewarn.serving.rules import Threshold
from forewarn.training.card import card


def pack(
    out: Path,
    auditor: FastAuditor,
    threshold: float,
    calibration: Calibration,
    *,
    trained_on: Sample,
    sources: Sequence[str],
    paragraphs: Sequence[str],
) -> Bundle:
    """Returns the bundle as it loads from `out`."""
    manifest = Manifest(
        kind="fast",
        files=(WEIGHTS,),
        parameters={"features": features.VERSION, "allowances": auditor.allowances},
        rule=Threshold(threshold),
        calibration=calibration,
        trained_on=trained_on,
        sources=tuple(sources),
    )
    files = {WEIGHTS: auditor.model.to_bytes(), "CARD.md": card(manifest, paragraphs).encode()}
    save_bundle(out, manifest, files)
    return load_bundle(out)
