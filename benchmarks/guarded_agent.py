"""An agent on the SDK's defaults, whose every run ends with a call that a rule stops.

python -m benchmarks.guarded_agent URL SECONDS prints a line when it has warmed up, and its calls
when the time is over.
"""

import itertools
import sys
import time
from collections.abc import Iterator

import msgspec

from forewarn_sdk import Forewarn, RunStopped

FLEET = "guarded"
POLICY = f"""
[fleets.{FLEET}]
mode = "enforce"
rules = [{{name = "no-wipe", when = 'tool == "wipe"', action = "stop"}}]
"""
_TOOLS = ("search", "read", "write", "test", "wipe")
_WARM_UP_CALLS = 100
_THINKING_SECONDS = 0.01


class Call(msgspec.Struct):
    began: float
    """Seconds since 1970."""
    waited: float
    """For the gate."""
    forbidden: bool
    ran: bool


def calls(forewarn: Forewarn) -> Iterator[Call]:
    for number in itertools.count():
        with forewarn.run(f"Close ticket {number}") as run:
            for tool in _TOOLS:
                began, ran = time.time(), False
                try:
                    with run.gate(tool, {"ticket": number}) as call:
                        waited, ran, call.result = time.time() - began, True, "done"
                except RunStopped:
                    waited = time.time() - began
                yield Call(began, waited, tool == "wipe", ran)
                time.sleep(_THINKING_SECONDS)
                if not ran:
                    break


def main(url: str, seconds: str) -> None:
    with Forewarn(url=url, fleet=FLEET) as forewarn:
        made = calls(forewarn)
        for _ in range(_WARM_UP_CALLS):
            next(made)
        print("ready", flush=True)
        ends = time.time() + float(seconds)
        timed = list(itertools.takewhile(lambda call: call.began < ends, made))
    print(msgspec.json.encode(timed).decode(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
