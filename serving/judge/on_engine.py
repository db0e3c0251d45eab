"""Puts a prefix to an engine, on Triton or in this process. We begin the reply for the model."""

import math
from collections.abc import Sequence

import numpy as np

from forewarn.serving.auditor import Blame
from forewarn.serving.engines.interface import ModelError, Reply, Request, Tokens
from forewarn.serving.judge import replies
from forewarn.serving.judge.codecs import TokenIds
from forewarn.serving.judge.examiner import Assessment, Case
from forewarn.serving.judge.parameters import Frame, Parameters, Trained
from forewarn.serving.judge.styles import ALARM, CONTINUE, OwnStyle, style_of
from forewarn.serving.remote.metrics import Usage
from forewarn.serving.remote.pool import Pool

# The share of the likeliest token's probability that both verdicts together must have. It is
# larger where the model is set on that token.
_LEAST_SHARE = 0.01
_LEAST_SHARE_IF_SET = 0.1
_SET = 0.25

_ANSWER = '{"answer":'
_REASONING = r'<think>(?:[^<]|<+[^</]|<+/[^t]|<+/t[^h])*</think>\s{0,2}<answer>\s{0,2}\{"answer":'
_STEP = ' {"step":'
ALARM_BEGUN = ALARM + _STEP
"""The model goes on from here with the step."""


class PromptTemplate:
    """Makes the whole prompt of a user's message."""

    def __init__(self, parameters: Parameters, frame: Frame, codec: TokenIds) -> None:
        self.codec = codec
        self._opening = codec.encode_markup(frame.before + parameters.system_prompt + frame.between)
        self._closing = codec.encode(style_of(parameters).question) + codec.encode_markup(
            frame.after
        )

    def prompt(self, message: bytes, begun: str = "") -> Tokens:
        pieces = (self._opening, message, self._closing, self.codec.encode_markup(begun))
        return np.frombuffer(b"".join(pieces), np.int32)


class OnEngine:
    def __init__(
        self,
        parameters: Parameters,
        framer: PromptTemplate,
        pool: Pool[Request, Reply],
        usage: Usage,
    ) -> None:
        self.pool = pool
        self._framer = framer
        self._usage = usage
        source = parameters.source
        self._odds_scale = source.odds_scale if isinstance(source, Trained) else 1.0
        self._reasoning_tokens = 0
        if parameters.style == "agentforesight":
            self._reasoning_tokens = style_of(parameters).reply_tokens - OwnStyle.reply_tokens
            digits = [f" {digit}" for digit in range(10)]
            self._verdicts = _fork(framer.codec, _ANSWER, digits, ' "SAFE"')
        else:
            self._verdicts = verdict_tokens(framer.codec)

    async def score(self, case: Case) -> Assessment:
        reasoning = ""
        if self._reasoning_tokens:
            reasoning = (await self._ask(case, "", (), self._reasoning_tokens, _REASONING)).text
            if not reasoning.endswith(_ANSWER):
                raise ModelError(f"the model still reasoned after {self._reasoning_tokens} tokens")
        reply = await self._ask(case, reasoning, self._verdicts)
        least = _LEAST_SHARE_IF_SET if reply.best > math.log(_SET) else _LEAST_SHARE
        if np.logaddexp.reduce(reply.logprobs) - reply.best < math.log(least):
            raise ModelError("the model gave no verdict: it would rather say something else")
        *alarms, proceed = reply.logprobs
        odds = self._odds_scale * (float(np.logaddexp.reduce(alarms)) - proceed)
        return Assessment((1 + math.tanh(odds / 2)) / 2, reasoning)

    async def blame(self, case: Case, finding: Assessment) -> Blame:
        pattern = replies.blame_pattern(case.agents)
        begun = finding.reasoning or ALARM_BEGUN
        reply = await self._ask(case, begun, (), OwnStyle.reply_tokens, pattern)
        return replies.read_blame(replies.read_object(_STEP + reply.text), case.agents)

    async def _ask(
        self,
        case: Case,
        begun: str,
        choices: tuple[int, ...],
        max_tokens: int = 0,
        pattern: str = "",
    ) -> Reply:
        prompt = self._framer.prompt(case.message, begun)
        reply = await self.pool.run(Request(prompt, choices, max_tokens, pattern), case.route)
        self._usage.add(len(prompt), reply.cached, reply.generated)
        return reply


def verdict_tokens(codec: TokenIds) -> tuple[int, ...]:
    """The first token of an alarm in our own style, and that of its opposite."""
    return _fork(codec, "", [ALARM], CONTINUE)


def _fork(codec: TokenIds, begun: str, alarms: Sequence[str], proceed: str) -> tuple[int, ...]:
    """The tokens after `begun` that start an alarm, and last the one that starts its opposite."""
    stem = codec.encode_markup(begun)

    def first(text: str) -> int:
        if not (whole := codec.encode_markup(begun + text)).startswith(stem):
            raise ValueError(f"its tokeniser joins {begun} with what follows")
        return int(np.frombuffer(whole[len(stem) :], np.int32)[0])

    tokens = sorted({first(text) for text in alarms})
    if first(proceed) in tokens:
        raise ValueError("its tokeniser begins both verdicts with the same token")
    return (*tokens, first(proceed))
