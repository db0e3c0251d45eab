"""An engine's requests and replies as Triton's tensors. Both ends use this module."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forewarn.serving.engines.interface import Reply, Request

Tensors = Mapping[str, NDArray[Any]]


class Port(NamedTuple):
    kind: str
    size: int
    """-1 for any."""
    optional: bool = False


INPUTS = {
    "prompt": Port("INT32", -1),
    "choices": Port("INT32", -1, optional=True),
    "max_tokens": Port("INT32", 1, optional=True),
    "pattern": Port("STRING", 1, optional=True),
}
OUTPUTS = {
    "logprobs": Port("FP64", -1),
    "text": Port("STRING", 1),
    "cached": Port("INT32", 1),
    "generated": Port("INT32", 1),
    "best": Port("FP64", 1),
}


def write_request(request: Request) -> Tensors:
    if request.choices:
        return {"prompt": request.prompt, "choices": np.array(request.choices, np.int32)}
    return {
        "prompt": request.prompt,
        "max_tokens": np.array([request.max_tokens], np.int32),
        "pattern": np.array([request.pattern.encode()], object),
    }


def read_request(tensors: Tensors) -> Request:
    return Request(
        prompt=np.array(tensors["prompt"], np.int32),  # a copy: Triton takes its memory back
        choices=tuple(int(token) for token in tensors.get("choices", ())),
        max_tokens=int(tensors["max_tokens"][0]) if "max_tokens" in tensors else 0,
        pattern=tensors["pattern"][0].decode() if "pattern" in tensors else "",
    )


def write_reply(reply: Reply) -> Tensors:
    return {
        "logprobs": np.array(reply.logprobs, np.float64),
        "text": np.array([reply.text.encode()], object),
        "cached": np.array([reply.cached], np.int32),
        "generated": np.array([reply.generated], np.int32),
        "best": np.array([reply.best], np.float64),
    }


def read_reply(tensors: Tensors) -> Reply:
    return Reply(
        logprobs=tuple(tensors["logprobs"].tolist()),
        text=tensors["text"][0].decode(),
        cached=int(tensors["cached"][0]),
        generated=int(tensors["generated"][0]),
        best=float(tensors["best"][0]),
    )
