"""Puts a prefix to an OpenAI-compatible server, whose model may say anything."""

import math
import re
from collections.abc import Callable
from typing import Any

from forewarn.serving.auditor import Blame
from forewarn.serving.engines.interface import ModelError
from forewarn.serving.judge import replies
from forewarn.serving.judge.examiner import Assessment, Case
from forewarn.serving.judge.parameters import Hosted, Parameters
from forewarn.serving.judge.styles import ALARM, CONTINUE, style_of
from forewarn.serving.remote.dialect import Body
from forewarn.serving.remote.openai_server import Completion, Position
from forewarn.serving.remote.pool import Pool

_LOGPROBS = {"logprobs": True, "top_logprobs": 20}
_ASK_FOR_RISK = (
    "\nThis time give no verdict. Reply with the probability, from 0 to 1, that a step holds a "
    'decisive error: {"risk": NUMBER}'
)
_ASK_FOR_BLAME = 'Name the error: {"step": NUMBER, "agent": NAME, "reason": SENTENCE}'
_RISK_SCHEMA = replies.object_schema(risk={"type": "number"})
# A model that states its risk is often one that thinks first, out of the same allowance.
_STATED_TOKENS = 4_096
_BEFORE_ANSWER = re.compile(r'<answer>\s*\{\s*"answer"\s*:')


def request_body(parameters: Parameters, source: Hosted, turns: list[str], **fields: Any) -> Body:
    """`turns` are the user's and the model's, by turns."""
    messages = [{"role": "system", "content": parameters.system_prompt}]
    messages += [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]
    body = {"model": parameters.model, "temperature": 0, **fields, **source.request}
    return {k: value for k, value in body.items() if value is not None} | {"messages": messages}


def reply_form(schema: Body) -> Body:
    return {
        "type": "json_schema",
        "json_schema": {"name": "audit", "strict": True, "schema": schema},
    }


def stated_tokens(context: int) -> int:
    """The limit on a reply that is a JSON object."""
    return min(_STATED_TOKENS, context // 8)


class OnChat:
    def __init__(
        self, parameters: Parameters, source: Hosted, pool: Pool[Body, Completion]
    ) -> None:
        self.pool = pool
        self._parameters = parameters
        self._source = source
        self._style = style_of(parameters)
        self._stated = source.score == "stated"
        self._text_tokens = self._style.reply_tokens
        if self._stated:
            self._text_tokens = stated_tokens(parameters.context)

    async def score(self, case: Case) -> Assessment:
        if self._parameters.style == "agentforesight":
            return await self._reasoned(case)
        if self._stated:
            stated = await self._object(case, [_ASK_FOR_RISK], _RISK_SCHEMA)
            risk = stated.get("risk")
            if isinstance(risk, bool) or not isinstance(risk, int | float) or not 0 <= risk <= 1:
                raise ModelError(f"the model stated a risk that is not from 0 to 1: {risk!r}")
            return Assessment(risk)
        reply = await self._ask(case, [self._style.question], 1, **_LOGPROBS)
        return Assessment(_risk(reply, 0, _word_alarms))

    async def blame(self, case: Case, finding: Assessment) -> Blame:
        if finding.reasoning:
            fields = replies.read_object(finding.reasoning)
            if fields["answer"] == "SAFE":  # a threshold below one half overruled the model
                return Blame(max(case.agents), "the model said SAFE, but was too unsure of it")
            return replies.read_blame(fields | {"step": fields["answer"]}, case.agents)
        turns = [self._style.question, ALARM, _ASK_FOR_BLAME]
        fields = await self._object(case, turns, replies.blame_schema(case.agents))
        return replies.read_blame(fields, case.agents)

    async def _reasoned(self, case: Case) -> Assessment:
        reply = await self._ask(
            case, [""], self._style.reply_tokens, **({} if self._stated else _LOGPROBS)
        )
        fields = replies.read_object(reply.text)
        if alarms := fields.get("answer") != "SAFE":
            replies.read_blame(fields | {"step": fields.get("answer")}, case.agents)
        if self._stated:
            return Assessment(float(alarms), reply.text)
        written = ""
        for at, position in enumerate(reply.positions):
            if _BEFORE_ANSWER.search(written.partition("</think>")[2]):
                if _value_alarms(position.token) is not alarms:  # as with a number in quotes
                    raise replies.unreadable(reply.text[len(written) :])
                return Assessment(_risk(reply, at, _value_alarms), reply.text)
            written += position.token
        raise ModelError("the server sent no log-probabilities of the answer")

    async def _object(self, case: Case, turns: list[str], schema: Body) -> dict[str, Any]:
        reply = await self._ask(case, turns, self._text_tokens, response_format=reply_form(schema))
        return replies.read_object(reply.text)

    async def _ask(self, case: Case, turns: list[str], tokens: int, **fields: Any) -> Completion:
        turns = [case.message.decode() + turns[0], *turns[1:]]
        body = request_body(
            self._parameters, self._source, turns, max_completion_tokens=tokens, **fields
        )
        return await self.pool.run(body, case.route)


def _word_alarms(token: str) -> bool | None:
    """Whether a token begins ALARM or CONTINUE. None if neither."""
    word = token.strip()
    for verdict in (ALARM, CONTINUE):
        # "Con" and "Al" begin many a sentence.
        if word.upper() == verdict or (len(word) > 1 and verdict.startswith(word)):
            return verdict == ALARM
    return None


def _value_alarms(token: str) -> bool | None:
    """The same for a step's number against "SAFE". Many tokenisers put a digit's space apart."""
    if token.strip().startswith('"'):
        return False
    return True if token == " " or token.strip().isdecimal() else None


def _risk(reply: Completion, at: int, alarms: Callable[[str], bool | None]) -> float:
    if not reply.positions:
        raise ModelError("the server sent no log-probabilities")
    position: Position = reply.positions[at]
    if alarms(position.token) is None:
        raise replies.unreadable(reply.text or position.token)
    listed = [
        (alarms(odds.token), math.exp(min(0, odds.logprob)))
        for odds in position.top_logprobs or [position]
        if odds.logprob is not None
    ]
    alarm, proceed = (sum(p for side, p in listed if side is wanted) for wanted in (True, False))
    if not alarm + proceed:
        raise ModelError("the server sent no log-probabilities of a verdict")
    # A verdict that is not listed gets the most that it can have.
    unlisted = max(0.0, min(*(p for _, p in listed), 1 - sum(p for _, p in listed)))
    alarm, proceed = alarm or unlisted, proceed or unlisted
    return alarm / (alarm + proceed)
