"""Asks the models, each question once, and reads their replies."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import msgspec

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.engines.interface import ModelError, Rejected, Unavailable
from forewarn.serving.judge.on_chat import reply_form, request_body, stated_tokens
from forewarn.serving.judge.parameters import Hosted, Parameters
from forewarn.serving.judge.replies import read_object
from forewarn.serving.remote.dialect import Body
from forewarn.serving.remote.openai_server import OpenAiServer
from forewarn.serving.remote.pool import Pool, Route
from forewarn.training.curation.budget import Budget, Crowded, Metered, Question, Reply
from forewarn.training.curation.cache import Cache, digest
from forewarn.training.curation.counts import CurationCounts, Unfinished
from forewarn.training.curation.plan import REPLY_LIMITS, Plan

_T = TypeVar("_T")

# One model's votes are independent only if they are drawn.
_TEMPERATURE = 0.7
_UNUSABLE_AT_FIRST = 10


class Prompt(NamedTuple):
    system: str
    user: str
    schema: Body


def reply_tokens(plan: Plan) -> int:
    limits = {REPLY_LIMITS[0]: stated_tokens(plan.context)} | plan.request
    return max(limits.get(name) or 0 for name in REPLY_LIMITS)


class Panel:
    def __init__(
        self,
        plan: Plan,
        server: OpenAiServer,
        requests: int,
        budget: Budget,
        cache: Cache,
        tally: CurationCounts,
    ) -> None:
        self.plan = plan
        self.pool: Pool[Question | None, None] = Pool(
            [Metered(server, budget, cache, tally)],
            None,
            requests=requests,
            seconds=plan.request_seconds,
        )
        self._budget, self._cache, self._tally = budget, cache, tally
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._greeting, self._opening = asyncio.Lock(), asyncio.Lock()
        self._understood = False
        self._accepted: set[str] = set()
        """The models whose server has taken a request with our fields."""

    async def ask(
        self, model: str, turn: int, prompt: Prompt, read: Callable[[dict[str, Any]], _T]
    ) -> _T | None:
        """None for a reply that is no vote. Each `turn` is another draw. Raises `Unfinished`."""
        body = self._body(model, turn, prompt)
        key = digest(body, turn, self.plan.seed)
        async with self._asking.setdefault(key, asyncio.Lock()):
            if self._cache.answer(key) is None:
                await self._fetch(Question(body, key))
            else:
                self._tally.cache_hits += 1
        reply = msgspec.json.decode(self._cache.answer(key) or b"", type=Reply)
        try:
            if reply.refusal:
                raise ModelError(reply.refusal)
            vote = read(read_object(reply.text))
        except ModelError as error:
            self._count_unusable(error)
            return None
        self._understood = True
        return vote

    def _count_unusable(self, error: ModelError) -> None:
        self._tally.unusable_replies += 1
        self._tally.faults.setdefault("a reply was no vote", str(error))
        if self._tally.unusable_replies >= _UNUSABLE_AT_FIRST and not self._understood:
            self._tally.stop("no reply was usable")
            raise ForewarnError(
                f"none of the first {_UNUSABLE_AT_FIRST} replies was usable: {error}. Take another "
                """--model, or let it write more: --request '{"max_completion_tokens": 16000}'"""
            )

    def _body(self, model: str, turn: int, prompt: Prompt) -> Body:
        plan = self.plan
        source = Hosted("stated", plan.request)
        return request_body(
            Parameters(
                model=model, source=source, context=plan.context, system_prompt=prompt.system
            ),
            source,
            [prompt.user],
            temperature=_TEMPERATURE,
            seed=int(digest(plan.seed, turn)[:7], 16),
            max_completion_tokens=reply_tokens(plan),
            response_format=reply_form(prompt.schema),
        )

    async def _fetch(self, question: Question) -> None:
        """One at a time until the server has taken one, so a broken one costs little of the cap."""
        if question.body["model"] not in self._accepted:
            async with self._opening:
                if question.body["model"] not in self._accepted:
                    return await self._send_or_explain(question)
        return await self._send_or_explain(question)

    async def _send_or_explain(self, question: Question) -> None:
        try:
            await self._send(question)
        except (Rejected, Unavailable) as error:
            rejected = isinstance(error, Rejected)
            async with self._greeting:
                if not (rejected and question.body["model"] in self._accepted):
                    await self._greet(question.body)
            cause = f"the server {'rejected' if rejected else 'failed on'} a request"
            self._tally.faults.setdefault(cause, str(error))
            raise Unfinished(cause) from None

    async def _greet(self, body: Body) -> None:
        """Tells a fault of one prompt from one of the server or the settings, which ends it all."""
        try:
            await self._send(Question(body | {"messages": [{"role": "user", "content": "Hello"}]}))
        except ModelError as error:
            self._tally.stop("the server failed")
            advice = "The cache keeps any answers so far, and the same command goes on from them"
            if isinstance(error, Rejected):
                advice = "--request sets a field of the requests, or removes it"
            cause = str(error).rstrip(".")
            raise ForewarnError(f"cannot ask {body['model']}: {cause}. {advice}") from None

    async def _send(self, question: Question) -> None:
        while True:
            self._tally.check_going()
            try:
                await self.pool.run(question, Route())
            except Crowded:
                await self._budget.less_crowded()
            else:
                self._accepted.add(question.body["model"])
                return
