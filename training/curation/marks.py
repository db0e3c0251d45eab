"""The tag that says what curation made of a run."""

import msgspec
from msgspec.structs import replace

from forewarn.schemas import limits
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import Run
from forewarn.training.labels import CURATION_TAG, curated_as


def marked(run: Run, mark: str | None) -> Run:
    """None takes an earlier mark away."""
    if curated_as(run) == mark:
        return run
    tags = {name: value for name, value in run.start.tag_map.items() if name != CURATION_TAG}
    tags |= {CURATION_TAG: mark} if mark else {}
    if len(msgspec.json.encode(tags)) > limits.TAGS_BYTES:
        raise ForewarnError(
            f'the tags of the run "{run.start.run_id}" leave no room for {CURATION_TAG} within '
            f"their limit of {limits.TAGS_BYTES:,} bytes"
        )
    return Run(replace(run.start, tags=tags), run.steps, run.outcome, run.finished)
