"""The command line. A command imports its heavy parts when it runs, so the others start quickly."""

import sys
from typing import Any, cast

import click

from forewarn.cli import logs
from forewarn.cli.audit import audit
from forewarn.cli.backup import backup, restore
from forewarn.cli.calibrate import calibrate
from forewarn.cli.convert import convert
from forewarn.cli.curate import curate
from forewarn.cli.dead_letters import dead_letters
from forewarn.cli.decide import decide, feedback
from forewarn.cli.doctor import doctor
from forewarn.cli.drift import drift
from forewarn.cli.erase import erase
from forewarn.cli.evaluate import evaluate
from forewarn.cli.export import export
from forewarn.cli.hooks import hooks
from forewarn.cli.judge import judge
from forewarn.cli.mcp import mcp
from forewarn.cli.outcomes import outcomes
from forewarn.cli.output import warn
from forewarn.cli.overview import EXAMPLES, GROUPS
from forewarn.cli.pilot import pilot
from forewarn.cli.play import demo, replay
from forewarn.cli.promote import bundles, promote
from forewarn.cli.query import query
from forewarn.cli.report import report
from forewarn.cli.retrain import retrain
from forewarn.cli.review import review
from forewarn.cli.select import select
from forewarn.cli.serve_model import serve_model
from forewarn.cli.signals import clean_up_on_sigterm
from forewarn.cli.suspects import suspects
from forewarn.cli.token import token
from forewarn.cli.train import train
from forewarn.cli.up import up
from forewarn.schemas.errors import ForewarnError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ForewarnError as error:
            warn(str(error))
            sys.exit(1)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for job, names in GROUPS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [(n.ljust(width), self.commands[n].get_short_help_str(200)) for n in names]
                )


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Try `forewarn demo`. Each command's --help has an example.",
)
@click.version_option(package_name="forewarn")
@click.option("--verbose", is_flag=True, help="Log more, and let the libraries log too.")
def main(verbose: bool) -> None:
    """Audit a fleet of LLM agents while they run."""
    clean_up_on_sigterm()
    logs.begin(verbose=verbose)


for _command in (
    demo,
    up,
    hooks,
    mcp,
    replay,
    audit,
    convert,
    query,
    report,
    decide,
    feedback,
    review,
    outcomes,
    pilot,
    select,
    suspects,
    curate,
    train,
    calibrate,
    evaluate,
    export,
    retrain,
    promote,
    bundles,
    drift,
    judge,
    serve_model,
    token,
    erase,
    backup,
    restore,
    dead_letters,
    doctor,
):
    main.add_command(_command)


def command_named(words: str) -> click.Command:
    """Such as `token create`."""
    found: Any = main
    for word in words.split():
        found = found.commands[word]
    return cast(click.Command, found)


for _words, _arguments in EXAMPLES.items():
    command_named(_words).epilog = f"\b\nExample:\n  forewarn {_words} {_arguments}"
