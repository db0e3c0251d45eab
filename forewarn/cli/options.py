"""Options that several commands share."""

from pathlib import Path

import click

as_json = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
config = click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    envvar="FOREWARN_CONFIG",
    metavar="FILE",
    help="Settings, in TOML.",
)
files = click.argument(
    "files", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False)
)
url = click.option("--url", metavar="URL", help="Go through the gateway that runs there.")
data = click.option("--data", metavar="DIR", help="The folder of an embedded history.")
clickhouse = click.option(
    "--clickhouse", metavar="URL", help="A ClickHouse server: http://USER:PASSWORD@HOST:8123/DB."
)
kafka = click.option(
    "--kafka", metavar="HOST:PORT", help="A Kafka cluster, in place of the embedded broker."
)
auditor = click.option("--auditor", metavar="BUNDLE", help="A bundle, in place of the default.")
