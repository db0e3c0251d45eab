"""Names the extra that an import needs."""

import contextlib
from collections.abc import Iterator

from forewarn.schemas.errors import ForewarnError


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ForewarnError(
            f"this needs the extra `{extra}`, since {error.name} is missing: "
            f"run pip install '.[{extra}]' in Forewarn's folder"
        ) from None
