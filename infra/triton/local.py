"""NVIDIA's real Triton server for the CPU, for `make triton`, the tests and the benchmark.

Its Python backend needs NumPy 1, so it gets an environment of its own. That holds only Triton and
NumPy, and finds torch and Forewarn in the project's environment.
"""

import contextlib
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import venv
from collections.abc import Iterator
from pathlib import Path

from infra.kafka.local import is_listening

TRIAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
"""It proves the path, and is no judge to rely on."""
PACKAGES = ("nvidia-pytriton==0.7.0", "numpy==1.26.4")
HOME = Path(__file__).parents[2] / ".cache" / "triton"
LAUNCHER = Path(sys.executable).with_name("tritonserver")
FOREWARN = str(Path(sys.executable).with_name("forewarn"))
INSTALL_SECONDS = 600
START_SECONDS = 300


class TritonUnavailable(Exception):
    """Triton cannot be had on this machine."""


class TritonFailed(Exception):
    """The server did not start."""


def set_up() -> None:
    """Does nothing if it is set up already."""
    version = sysconfig.get_python_version()
    packages = HOME / "lib" / f"python{version}" / "site-packages"
    server = packages / "pytriton" / "tritonserver"
    script = _launcher(server, _libpython())
    if server.is_dir() and LAUNCHER.is_file() and LAUNCHER.read_text(encoding="utf-8") == script:
        return
    venv.create(HOME, clear=True, symlinks=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"]
    try:
        command = [*pip, "--target", str(packages), *PACKAGES]
        subprocess.run(command, check=True, capture_output=True, text=True, timeout=INSTALL_SECONDS)
    except subprocess.TimeoutExpired:
        raise TritonUnavailable(f"pip did not fetch Triton within {INSTALL_SECONDS} s") from None
    except subprocess.CalledProcessError as error:
        said = error.stderr.strip().rpartition("\n")[2]
        raise TritonUnavailable(f"pip could not fetch Triton: {said[:300]}") from None
    stub = server / "python_backend_stubs" / version / "triton_python_backend_stub"
    shutil.copy(stub, server / "backends" / "python")
    (packages / "project.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!a})\n", encoding="ascii"
    )
    LAUNCHER.write_text(script, encoding="utf-8")
    LAUNCHER.chmod(0o755)


@contextlib.contextmanager
def triton(bundle: Path, folder: Path, port: int, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
    """`forewarn serve-model`, once it listens. Its repository and its log go to `folder`."""
    log = folder / f"triton-{port}.log"
    command = [FOREWARN, "serve-model", "--auditor", str(bundle), "--port", str(port), *flags]
    with log.open("wb") as output:
        server = subprocess.Popen(
            command, stdout=output, stderr=output, cwd=folder, start_new_session=True
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                said = log.read_text(encoding="utf-8", errors="replace")[-2_000:]
                raise TritonFailed(f"Triton did not start:\n{said}")
            time.sleep(0.1)
        yield server
    finally:
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(20)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # the Python backend is a process of its own
        server.wait()


def _libpython() -> Path:
    libc, release = platform.libc_ver()
    if libc != "glibc" or tuple(map(int, release.split(".")[:2])) < (2, 35):
        raise TritonUnavailable("Triton for the CPU needs Linux with glibc 2.35 or later")
    if sys.version_info >= (3, 13):
        raise TritonUnavailable("Triton for the CPU needs NumPy 1, and so Python 3.11 or 3.12")
    name = f"libpython{sysconfig.get_python_version()}.so.1.0"
    if not (library := Path(sysconfig.get_config_var("LIBDIR"), name)).is_file():
        raise TritonUnavailable(f"Triton needs {name}, which this Python was installed without")
    return library


def _launcher(server: Path, libpython: Path) -> str:
    """The backend takes the first `python3` on PATH for its environment."""
    binary, backends = server / "bin" / "tritonserver", server / "backends"
    return f"""#!/bin/sh
# Written by `make triton`, for {" and ".join(PACKAGES)}.
export PATH={shlex.quote(str(HOME / "bin"))}:"$PATH"
export LD_LIBRARY_PATH={shlex.quote(str(libpython.parent))}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
exec {shlex.quote(str(binary))} --backend-directory={shlex.quote(str(backends))} "$@"
"""


if __name__ == "__main__":
    try:
        set_up()
    except TritonUnavailable as error:
        sys.exit(str(error))
    print("Triton is set up for the CPU. `forewarn serve-model` starts it.")
