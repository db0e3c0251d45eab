"""The command line. A command imports its heavy parts when it runs, so the others start quickly."""

import logging
import sys
from typing import Any

import click

from forewarn.cli.audit import audit
from forewarn.cli.output import warn
from forewarn.cli.play import demo, replay
from forewarn.cli.query import query
from forewarn.cli.train import train
from forewarn.cli.up import up
from forewarn.schemas.errors import ForewarnError

_LIBRARIES = ("faust", "mode", "aiokafka", "librdkafka", "clickhouse_connect", "urllib3", "aiohttp")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ForewarnError as error:
            warn(str(error))
            sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="forewarn")
@click.option("--verbose", is_flag=True, help="Log more, and let the libraries log too.")
def main(verbose: bool) -> None:
    """Audit a fleet of LLM agents while they run."""
    logging.basicConfig(
        level=logging.INFO if verbose else logging.WARNING,
        format="%(asctime)s %(levelname)s %(name)s: %(message)s",
    )
    if not verbose:
        # They report each retry, with a traceback. What matters reaches us as a fault or an error.
        for name in (*_LIBRARIES, "forewarn.streams.worker.faust_driver"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)


for _command in (demo, up, replay, audit, query, train):
    main.add_command(_command)
