"""The tests' own HTTP servers."""

import contextlib
import threading


@contextlib.contextmanager
def listening(server):
    """Serves in a thread, and is closed at the end."""
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
