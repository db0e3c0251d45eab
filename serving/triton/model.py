"""What Triton's Python backend runs.

`execute` hands requests to the engine and returns, and each is answered when it is done. So the
engine batches them as they come, and a score never waits for another run's text.
"""

import asyncio
import json
import threading
import time
from typing import Any

import numpy as np
import triton_python_backend_utils as backend

from forewarn.serving.engines.choice import load_engine
from forewarn.serving.engines.interface import EngineOptions, ModelError, Request, Unavailable
from forewarn.serving.triton import wire
from forewarn.serving.triton.parent_watch import ParentWatch

_CANCEL_CHECK_SECONDS = 0.25
_CLOSE_SECONDS = 20
# An engine whose GPU or worker has died fails every request until it is started again.
_HOPELESS_FAILURES = 10
_HOPELESS_SECONDS = 20


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self._parent = ParentWatch()
        self._failures, self._failing_since = 0, 0.0
        try:
            self._load(arguments)
        except Exception as error:
            self._parent.give_up(f"cannot load the model: {error}")
            raise
        self._parent.ready()

    def _load(self, arguments: dict[str, str]) -> None:
        try:
            works = backend.Tensor("check", np.array([7], np.int32)).as_numpy().tolist() == [7]
        except Exception:
            works = False
        if not works:  # it would report READY, and answer with empty tensors
            raise RuntimeError(f"this Triton cannot use NumPy {np.__version__}: it needs NumPy 1")
        parameters = json.loads(arguments["model_config"])["parameters"]
        options = EngineOptions(**json.loads(parameters["options"]["string_value"]))
        self._engine = load_engine(parameters["engine"]["string_value"], options)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="requests", daemon=True).start()

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            sender = request.get_response_sender()
            try:
                asked = wire.read_request({t.name(): t.as_numpy() for t in request.inputs()})
            except ValueError as error:
                _send(sender, ModelError(f"the request is unreadable: {error}"))
            else:
                asyncio.run_coroutine_threadsafe(self._answer(asked, sender), self._loop)

    def finalize(self) -> None:
        asyncio.run_coroutine_threadsafe(self._engine.close(), self._loop).result(_CLOSE_SECONDS)
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _answer(self, request: Request, sender: Any) -> None:
        work = asyncio.create_task(self._engine.run(request))
        while not (await asyncio.wait([work], timeout=_CANCEL_CHECK_SECONDS))[0]:
            if sender.is_cancelled():  # as when the client's deadline has passed
                work.cancel()
                return _send(sender, Unavailable("the request was cancelled"))
        try:
            _send(sender, wire.write_reply(work.result()))
            self._failures = 0
        except Exception as error:
            _send(sender, error)
            if not _is_refusal(error):
                self._count_failure(error)

    def _count_failure(self, error: Exception) -> None:
        self._failing_since = self._failing_since if self._failures else time.monotonic()
        self._failures += 1
        lasted = time.monotonic() - self._failing_since
        if self._failures >= _HOPELESS_FAILURES and lasted > _HOPELESS_SECONDS:
            self._parent.give_up(f"every request has failed for {lasted:.0f} s: {error}")


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, ModelError) and not isinstance(error, Unavailable)


def _send(sender: Any, result: wire.Tensors | Exception) -> None:
    if isinstance(result, Exception):
        refused = _is_refusal(result)
        code = backend.TritonError.INVALID_ARG if refused else backend.TritonError.UNAVAILABLE
        response = backend.InferenceResponse(error=backend.TritonError(str(result), code))
    else:
        response = backend.InferenceResponse([backend.Tensor(*named) for named in result.items()])
    sender.send(response, flags=backend.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
