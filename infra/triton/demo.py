"""`make demo-triton`: the demo's fleet through Kafka, Faust, a real Triton and ClickHouse."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from forewarn.demo import fleet
from forewarn.schemas.errors import ForewarnError
from forewarn.serving.model_settings import ModelSettings
from forewarn.training.judges import Recipe, make_judge
from infra.kafka.local import free_port
from infra.triton.local import FOREWARN, TRIAL_MODEL, TritonFailed, TritonUnavailable, triton

_FAR = 0.2
_CALIBRATION_SEED = 1
_DEMO_SECONDS = 900


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    caveat = (
        f"{TRIAL_MODEL} proves the path, and is far too small to judge: its alarms are guesses.\n"
        "docs/guides/use-a-language-model.md names others."
    )
    print(caveat, "\n\nStarting Triton. The first start downloads 270 MB of weights.", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        bundle, address = Path(scratch, "judge"), f"127.0.0.1:{(port := free_port())}"
        recipe, settings = Recipe(model=TRIAL_MODEL), ModelSettings(triton=(address,))
        make_judge(recipe, settings, bundle)
        with triton(bundle, Path(scratch), port):
            print(
                f"Calibrating for {_FAR:.0%} false alarms, on another simulated fleet.", flush=True
            )
            make_judge(recipe, settings, bundle, fleet.simulate(_CALIBRATION_SEED), far=_FAR)
            command = [FOREWARN, "demo", "--auditor", str(bundle), "--triton", address]
            status = subprocess.run(command, timeout=_DEMO_SECONDS).returncode
    print(f"\n{caveat}")
    sys.exit(status)


if __name__ == "__main__":
    try:
        main()
    except (ForewarnError, TritonFailed, TritonUnavailable, subprocess.TimeoutExpired) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
