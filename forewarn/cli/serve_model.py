"""`forewarn serve-model`. It reads no settings, since the GPU image has only what it imports."""

import math
from pathlib import Path

import click

from forewarn.cli import options
from forewarn.cli.output import print_json
from forewarn.schemas.errors import ForewarnError
from forewarn.serving.engines.choice import ENGINES, TRANSFORMERS, check_installed
from forewarn.serving.model_settings import Tls
from forewarn.serving.triton import launch
from forewarn.serving.triton.parent_watch import supervise

_REPOSITORIES = Path("forewarn-models")


@click.command("serve-model")
@click.option(
    "--auditor",
    required=True,
    type=options.PATH,
    envvar="FOREWARN_AUDITOR",
    metavar="BUNDLE",
    help="A judge, a probe, or a cascade with one.",
)
@click.option("--engine", type=click.Choice(ENGINES), default=TRANSFORMERS, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option(
    "--port", type=click.IntRange(1, 65_535), default=8001, show_default=True, help="Of gRPC."
)
@click.option("--gpus", type=click.IntRange(0), help="One by default, if there is any.")
@click.option(
    "--dtype",
    type=click.Choice(("auto", "float32", "bfloat16", "float16")),
    default="auto",
    help="By default float32 on a CPU, and the model's own on a GPU. TensorRT-LLM has no float32.",
)
@click.option(
    "--cache-gb",
    type=click.FloatRange(0, 10_000, min_open=True),
    help="The KV cache: by default 2 on a CPU, and most of each GPU's free memory.",
)
@click.option(
    "--engine-options", metavar="JSON", help="Further arguments for the engine's library."
)
@click.option(
    "--weights", type=options.PATH, metavar="DIR", help="Where the bundle's model folder is here."
)
@click.option("--tls-cert", type=options.PATH, metavar="PEM", help="The server's certificate.")
@click.option("--tls-key", type=options.PATH, metavar="PEM")
@click.option(
    "--tls-ca", type=options.PATH, metavar="PEM", help="Admit only clients that it has signed."
)
@click.option(
    "--repository", type=options.PATH, metavar="DIR", help="By default under forewarn-models."
)
@click.option("--write-only", is_flag=True, help="Write the repository, and start nothing.")
@options.as_json
@click.argument("further", nargs=-1, metavar="[-- TRITON'S FLAGS]")
def serve_model(
    auditor: Path,
    engine: str,
    host: str,
    port: int,
    gpus: int | None,
    dtype: str,
    cache_gb: float | None,
    engine_options: str | None,
    weights: Path | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_ca: Path | None,
    repository: Path | None,
    write_only: bool,
    as_json: bool,
    further: tuple[str, ...],
) -> None:
    """Write a bundle's model repository, and run Triton on it until a signal."""
    from forewarn.serving.engines.interface import EngineOptions
    from forewarn.serving.triton.repository import write_model
    from forewarn.serving.triton.served import served_by

    model, context, adapter = served_by(auditor.expanduser())
    if cache_gb is not None and math.isnan(cache_gb):
        raise ForewarnError("--cache-gb is not a number")
    extra = options.json_object(engine_options, "--engine-options")
    flags = launch.flags(host, port, Tls(tls_ca, tls_cert, tls_key), further)
    if not write_only:
        check_installed(engine)
        triton = launch.find_triton()
        launch.check_port(host, port)

    repository = repository or _REPOSITORIES / f"{model.name}-{port}"
    chosen = EngineOptions(
        folder=str(model.folder(weights).resolve()),
        context=context,
        adapter=adapter,
        dtype=dtype,
        cache_gb=cache_gb,
        gpus=gpus,
        extra=extra,
    )
    write_model(repository, model.name, engine, chosen)
    address = None if write_only else f"{host}:{port}"

    def announce() -> None:
        if as_json:
            print_json({"model": model.name, "repository": str(repository), "address": address})
        elif address:
            click.echo(f"Triton serves {model.name}. Use it with --triton {address}")

    if not as_json:
        click.echo(f"Wrote the model {model.name} to {repository}.")
    if write_only:
        announce()
        return
    command = [triton, f"--model-repository={repository}", *flags]
    supervise(command, launch.environment(engine), lambda: launch.await_port(host, port, announce))
