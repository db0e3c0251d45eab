"""Reports an agent's run to Forewarn, and gates its tools."""

from forewarn_sdk._answers import Rollback, RunStopped
from forewarn_sdk._call import Call
from forewarn_sdk._client import Forewarn
from forewarn_sdk._run import Run

__all__ = ["Call", "Forewarn", "Rollback", "Run", "RunStopped"]
