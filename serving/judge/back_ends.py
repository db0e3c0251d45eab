"""Picks where a judge's model runs, from its bundle and the settings."""

from pathlib import Path

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.judge.examiner import Examiner
from forewarn.serving.judge.on_chat import OnChat, request_body
from forewarn.serving.judge.on_engine import OnEngine, PromptTemplate
from forewarn.serving.judge.parameters import Hosted, Parameters
from forewarn.serving.model_settings import ModelSettings
from forewarn.serving.remote.counted import Counted
from forewarn.serving.remote.engine_pool import engine_pool
from forewarn.serving.remote.metrics import Usage
from forewarn.serving.remote.openai_server import OpenAiServer
from forewarn.serving.remote.pool import Pool
from forewarn.serving.remote.whole_prompts import WholePrompts

_TRIAL_TOKENS = 16


async def examiner_for(
    parameters: Parameters,
    framer: PromptTemplate | None,
    bundle: Path | None,
    settings: ModelSettings,
    usage: Usage,
) -> Examiner:
    source, requests, seconds = parameters.source, settings.requests, settings.seconds
    if isinstance(source, Hosted):
        if not settings.openai_url:
            raise ForewarnError(
                f"this judge asks an OpenAI-compatible server for {parameters.model}: "
                "name that with --openai-url"
            )
        server = WholePrompts(
            Counted(OpenAiServer(settings.openai_url, settings.openai_key), usage)
        )
        trial = request_body(parameters, source, ["Hello"], max_completion_tokens=_TRIAL_TOKENS)
        chat = Pool([server], trial, requests=requests, seconds=seconds)
        return OnChat(parameters, source, chat)
    assert framer is not None and parameters.weights is not None
    if settings.openai_url and not settings.triton:
        raise ForewarnError(
            "this judge runs on Triton or in this process: for an OpenAI-compatible server, "
            "make one with `forewarn judge --openai-url`"
        )
    pool = await engine_pool(parameters.weights, parameters.context, bundle, settings)
    try:
        return OnEngine(parameters, framer, pool, usage)
    except ValueError as error:
        raise ForewarnError(f"{parameters.model} cannot judge: {error}") from None
