import os

import pytest


def cannot_have(part, cause):
    """A real part that cannot be had skips its tests on a user's machine, and fails them in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must run on {part}: {cause}")
    pytest.skip(f"not run on {part}: {cause}")
