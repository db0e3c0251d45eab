import base64
import json
from pathlib import Path

import pytest
import trustme
import yaml

from tests.infra.containers import chart, compose


@pytest.fixture(scope="session")
def services():
    return json.loads(compose().stdout)["services"]


@pytest.fixture(scope="session")
def everything():
    return chart(yaml.safe_load(Path(__file__).with_name("everything.yaml").read_text()))


@pytest.fixture
def secrets():
    """The Secrets that values.yaml and everything.yaml name."""
    authority = trustme.CA()
    own = authority.issue_cert("127.0.0.1")
    trust = "ca=/etc/forewarn/ca/ca.pem"
    return {
        "forewarn-connections": {
            "kafka": "kafka:9092",
            "kafka-worker": f"sasl_ssl://worker:password@kafka:9093?{trust}",
            "clickhouse": "https://forewarn:password@clickhouse:8443/forewarn",
        },
        "forewarn-tokens": {"tokens.toml": ""},
        "tls": {
            "tls.crt": own.cert_chain_pems[0].bytes().decode(),
            "tls.key": own.private_key_pem.bytes().decode(),
        },
        "authorities": {"ca.pem": authority.cert_pem.bytes().decode()},
        "variables": {"PAGER_SECRET": f"whsec_{base64.b64encode(bytes(range(32))).decode()}"},
    }
