"""An engine in the worker's own process, as a pool's one server."""

from forewarn.serving.engines.interface import Engine, Reply, Request


class InProcess:
    name = "transformers in this process"

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def run(self, request: Request, _seconds: float, /) -> Reply:
        return await self._engine.run(request)

    async def ping(self) -> None:
        pass

    async def close(self) -> None:
        await self._engine.close()
