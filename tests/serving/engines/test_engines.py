"""One suite for every engine, on a real model. TensorRT-LLM takes part wherever it imports."""

import asyncio
import importlib.util
import re

import numpy as np
import pytest
from transformers import AutoTokenizer

from forewarn.serving.engines.choice import ENGINES, TENSORRT, load_engine
from forewarn.serving.engines.interface import EngineOptions, ModelError, Request, Unavailable
from tests.support.models import stock_logprobs, stock_model

CONTEXT = 640
CHOICES = (28, 30, 260, 1_000)


class Bench:
    def __init__(self, name, folder, runner):
        # Room for about 900 tokens in each dtype.
        dtype, cache_gb = ("auto", 0.02) if name == TENSORRT else ("float32", 0.039)
        options = EngineOptions(folder=str(folder), context=CONTEXT, dtype=dtype, cache_gb=cache_gb)
        self.engine = load_engine(name, options)
        # Its kernels have no float32, and it reuses whole blocks for certain.
        self.tolerance, self.block = (0.5, 32) if name == TENSORRT else (1e-3, 1)
        self.words, self.stock = AutoTokenizer.from_pretrained(folder), stock_model(folder)
        self.run = runner.run

    def prompt(self, topic, length):
        text = " ".join(f"{topic} note {n}: the {topic} took {7 * n} days." for n in range(length))
        return np.array(self.words.encode(text[: 8 * length])[:length], np.int32)

    def ask(self, *requests):
        async def together():
            return await asyncio.gather(*map(self.engine.run, requests))

        return self.run(together())

    def score(self, prompt):
        return self.ask(Request(prompt, CHOICES))[0]

    def assert_as_from_the_whole(self, prompt, reply):
        expected = stock_logprobs(self.stock, prompt)
        assert reply.logprobs == pytest.approx(expected[list(CHOICES)].tolist(), abs=self.tolerance)
        assert reply.best == pytest.approx(float(expected.max()), abs=self.tolerance)


@pytest.fixture(scope="module", params=ENGINES)
def bench(request, smollm):
    if request.param == TENSORRT and not importlib.util.find_spec("tensorrt_llm"):
        pytest.skip("not run on TensorRT-LLM: it needs a GPU, and is not installed")
    with asyncio.Runner() as runner:
        made = Bench(request.param, smollm, runner)
        yield made
        runner.run(made.engine.close())


def test_a_growing_prompt_is_read_once(bench):
    whole, seen = bench.prompt("harbour", 150), 0
    for length in (70, 71, 110, 150, 150):
        reply = bench.score(whole[:length])
        bench.assert_as_from_the_whole(whole[:length], reply)
        assert min(seen, length - 1) - bench.block < reply.cached < length
        seen = length


def test_a_mixed_batch(bench):
    shared, other = bench.prompt("mill", 96), bench.prompt("bridge", 40)
    bench.score(other[:35])
    twins = [np.concatenate([shared, bench.prompt(topic, 12)]) for topic in ("oak", "elm")]
    prompts = [*twins, twins[0], other, shared[:1]]
    story = Request(bench.prompt("story", 20), max_tokens=6)
    told, *replies = bench.ask(story, *(Request(prompt, CHOICES) for prompt in prompts))
    for prompt, reply in zip(prompts, replies, strict=True):
        bench.assert_as_from_the_whole(prompt, reply)
    assert told.text == bench.ask(story)[0].text
    third = np.concatenate([shared, bench.prompt("ash", 12)])
    assert bench.score(third).cached >= len(shared)


def test_after_an_eviction(bench):
    first = bench.prompt("river", 200)
    bench.score(first[:180])
    # Together they are more than the cache holds, so one has to wait.
    bench.ask(*(Request(bench.prompt(topic, 470), CHOICES) for topic in ("desert", "forest")))
    reply = bench.score(first)
    assert reply.cached < 100
    bench.assert_as_from_the_whole(first, reply)


def test_text_is_the_likeliest_and_follows_its_pattern(bench):
    prompt = np.array(bench.words.encode("The capital of France is"), np.int32)
    pattern = r' (?:Rome|Zürich), "[a-z ]{1,12}"\}'
    free, guided = bench.ask(Request(prompt, max_tokens=2), Request(prompt, (), 40, pattern))
    assert (free.text, free.generated) == (" Paris.", 2)
    assert re.fullmatch(pattern, guided.text)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (Request(np.zeros(0, np.int32), CHOICES), "empty"),
        (Request(np.zeros(CONTEXT, np.int32), CHOICES), "do not fit"),
        (Request(np.zeros(9, np.int32), max_tokens=CONTEXT), "do not fit"),
        (Request(np.array([10**6], np.int32), CHOICES), "vocabulary"),
        (Request(np.zeros(1, np.int32), (-1,)), "vocabulary"),
        (Request(np.zeros(1, np.int32)), "either"),
        (Request(np.zeros(1, np.int32), (), 5, "(unclosed"), "pattern"),
    ],
)
def test_a_bad_request_fails_alone(bench, request_, cause):
    async def both():
        good = Request(bench.prompt("cave", 5), CHOICES)
        return await asyncio.gather(
            *map(bench.engine.run, (request_, good)), return_exceptions=True
        )

    error, reply = bench.run(both())
    assert isinstance(error, ModelError) and not isinstance(error, Unavailable)
    assert cause in str(error) and len(reply.logprobs) == len(CHOICES)


def test_a_score_does_not_wait_for_a_text_and_a_cancelled_text_ends(bench):
    async def overtake():
        endless = Request(bench.prompt("saga", 9), (), 600, "[a-z ]{5000}")
        text = asyncio.create_task(bench.engine.run(endless))
        await asyncio.sleep(0.1)
        await bench.engine.run(Request(bench.prompt("quick", 9), CHOICES))
        assert text.cancel()

    bench.run(overtake())
    prompt = bench.prompt("after", 9)
    bench.assert_as_from_the_whole(prompt, bench.score(prompt))
