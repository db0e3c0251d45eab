"""From a model's logits to the reply to a request with choices."""

import torch

from forewarn.serving.engines.interface import ModelError, Reply, Request


def odds_reply(logits: torch.Tensor, request: Request, cached: int) -> Reply:
    logprobs = logits.float().log_softmax(0)
    chosen = logprobs[list(request.choices)]
    if chosen.isnan().any():
        raise ModelError("the model's logits are not numbers: its dtype may be too narrow")
    return Reply(tuple(chosen.tolist()), "", cached, 0, float(logprobs.max()))
