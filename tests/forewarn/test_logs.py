import json
import logging
import sys

import pytest

from forewarn.cli.logs import Formatter
from forewarn.settings import Settings

SETTINGS = Settings(
    kafka="sasl_ssl://me:kafka%2Fword@k:9093",
    clickhouse="https://me:house-word@c",
    openai_key="model-word",
    mask=("emails",),
)
SECRETS = "kafka/word house-word model-word ada@example.com fw_" + "x" * 40


@pytest.mark.parametrize("as_json", [True, False])
def test_no_secret_reaches_a_message_or_a_traceback(as_json):
    try:
        raise ValueError(SECRETS)
    except ValueError:
        record = logging.LogRecord("x", logging.ERROR, "", 0, "a\n%s", (SECRETS,), sys.exc_info())
    line = Formatter(SETTINGS, ["worker"], as_json=as_json).format(record)
    assert line.count("[secret] [secret] [secret] [email] [secret]") == 2
    if as_json:
        assert "\n" not in line
        assert json.loads(line).keys() == {"time", "level", "logger", "message"} | {
            "roles",
            "pid",
            "exception",
        }
