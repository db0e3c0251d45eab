"""What is particular to the transformers engine, on tiny models of many families."""

import asyncio
import gc
import weakref

import numpy as np
import pytest

from forewarn.serving.engines import transformers_engine
from forewarn.serving.engines.interface import EngineOptions, ModelError, Request, Unavailable
from forewarn.serving.engines.packed import PackedModel
from forewarn.serving.engines.transformers_engine import TransformersEngine
from tests.support.models import stock_logprobs, stock_model, tiny_model

CHOICES = tuple(range(0, 250, 10))
BYTES_PER_TOKEN = 2 * 2 * 2 * 8 * 4


def engine_of(folder, context=2_000, slots=4_000, **options):
    cache_gb = slots * BYTES_PER_TOKEN / 2**30
    return TransformersEngine(
        EngineOptions(folder=str(folder), context=context, cache_gb=cache_gb, **options)
    )


def ask(engine, requests):
    async def together():
        return await asyncio.gather(*map(engine.run, requests), return_exceptions=True)

    return asyncio.run(together())


def assert_stock(stock, prompts, replies, tolerance=1e-3):
    for prompt, reply in zip(prompts, replies, strict=True):
        expected = stock_logprobs(stock, prompt)[list(CHOICES)].tolist()
        assert reply.logprobs == pytest.approx(expected, abs=tolerance)


def random_prompt(seed, length):
    return np.random.default_rng(seed).integers(0, 250, length, np.int32)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("llama", {}),
        ("qwen2", {}),
        ("qwen3", {}),
        ("phi3", {"original_max_position_embeddings": 8_192}),
        ("mistral", {"sliding_window": 50}),
        ("gemma3_text", {"sliding_window": 50}),
    ],
)
def test_families(tmp_path, kind, shape):
    folder = tiny_model(tmp_path, kind, **shape)
    engine, stock, whole = engine_of(folder), stock_model(folder), random_prompt(0, 700)
    for lengths in ([30], [31, 600, 90], [700, 601]):
        prompts = [whole[:length] for length in lengths]
        assert_stock(stock, prompts, ask(engine, [Request(p, CHOICES) for p in prompts]))


def test_bfloat16_stays_near_float32(tiny):
    engine, stock = engine_of(tiny, dtype="bfloat16"), stock_model(tiny)
    prompts = [random_prompt(0, 700)[:length] for length in (30, 31, 600, 700)]
    replies = ask(engine, [Request(prompt, CHOICES) for prompt in prompts])
    assert_stock(stock, prompts, replies, tolerance=0.1)


def test_closing_frees_the_model_and_the_cache(tiny):
    engine = engine_of(tiny)
    ask(engine, [Request(random_prompt(0, 30), CHOICES)])
    held = weakref.ref(engine._model._model)
    asyncio.run(engine.close())
    gc.collect()
    assert held() is None and not engine._model._layers


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("gemma2", {}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
    ],
)
def test_a_model_that_the_cache_would_change_is_refused(tmp_path, kind, shape):
    with pytest.raises(ModelError, match="cannot run"):
        engine_of(tiny_model(tmp_path, kind, **shape))


def test_many_runs_in_a_cache_that_is_too_small_for_them(tiny):
    engine, stock = engine_of(tiny, context=400, slots=900), stock_model(tiny)
    runs = [np.concatenate([random_prompt(0, 60), random_prompt(n, 330)]) for n in range(1, 13)]
    cached = []
    for length in (80, 110, 250, 390):
        prompts = [run[:length] for run in runs]
        replies = ask(engine, [Request(prompt, CHOICES) for prompt in prompts])
        assert_stock(stock, prompts, replies)
        cached.append(sorted(reply.cached for reply in replies))
    assert cached[0][1] >= 60, "one run encodes the common beginning for its whole batch"
    assert cached[1][0] == 80
    assert 60 <= cached[3][0] < 250, "runs were evicted, but not what they share"


def test_requests_share_forward_passes_and_a_long_one_holds_up_no_other(tiny, monkeypatch):
    engine, passes, forward = engine_of(tiny, gpus=0), [], PackedModel.forward

    def counted(model, pieces):
        passes.append([len(piece.slots) for piece in pieces])
        return forward(model, pieces)

    monkeypatch.setattr(PackedModel, "forward", counted)
    ask(engine, [Request(random_prompt(n, 20 if n else 1_500), CHOICES) for n in range(9)])
    assert passes[0] == [512 - 8 * 20] + [20] * 8
    assert len(passes) == 4


def test_a_failed_pass_leaves_nothing_wrong_in_the_cache(tiny, monkeypatch):
    engine, prompt = engine_of(tiny), random_prompt(0, 50)
    with monkeypatch.context() as patch:
        patch.setattr(PackedModel, "forward", lambda *_: 1 / 0)
        assert isinstance(ask(engine, [Request(prompt, CHOICES)])[0], Unavailable)
    assert_stock(stock_model(tiny), [prompt], ask(engine, [Request(prompt, CHOICES)]))


def test_its_queue_has_a_limit(tiny, monkeypatch):
    monkeypatch.setattr(transformers_engine, "MOST_REQUESTS", 3)
    replies = ask(engine_of(tiny), [Request(random_prompt(n, 5), CHOICES) for n in range(5)])
    assert [isinstance(reply, Unavailable) for reply in replies] == [False] * 3 + [True] * 2


def test_options_that_cannot_work(tiny):
    with pytest.raises(ModelError, match="holds 100 tokens, and one run may need 2,000"):
        engine_of(tiny, slots=100)
    with pytest.raises(ModelError, match="one GPU"):
        engine_of(tiny, gpus=2)
