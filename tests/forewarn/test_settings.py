import pytest

from forewarn.schemas.errors import ForewarnError
from forewarn.settings import load_settings


def load(tmp_path, text, flags=None, **variables):
    (tmp_path / "f.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(tmp_path / "f.toml", flags or {}, variables)


def test_flags_beat_variables_and_variables_beat_the_file(tmp_path):
    text = '\ufeffport = 1\r\npartitions = 1\r\nopen_runs = 1\r\n[fleets.a]\r\naction = "pause"\r\n'
    settings = load(
        tmp_path, text, {"port": 0, "kafka": None}, FOREWARN_PORT="2", FOREWARN_PARTITIONS="2"
    )
    assert (settings.port, settings.partitions, settings.open_runs) == (0, 2, 1)
    assert settings.fleets["a"].action == "pause"


def test_a_flag_for_one_history_beats_a_setting_for_another(tmp_path):
    settings = load(tmp_path, 'clickhouse = "http://a"', {"data": "d"}, FOREWARN_URL="http://b")
    assert (settings.data, settings.clickhouse, settings.url) == ("d", None, None)


@pytest.mark.parametrize(
    ("text", "variables", "cause"),
    [
        ("prot = 1", {}, "f.toml: Object contains unknown field `prot`"),
        ("port = ", {}, "is not TOML"),
        ("port = 1".encode("utf-16"), {}, "is not UTF-8"),
        (
            "",
            {"FOREWARN_GAP_SECONDS": "soon"},
            "FOREWARN_GAP_SECONDS: `gap_seconds` must be a number",
        ),
        (
            '[fleets.a]\nmode = "ENFORCE"',
            {},
            "`fleets.a.mode` must be one of enforce, pilot, shadow",
        ),
        ('mask = ["email"]', {}, r"`mask\[0\]` must be one of cards, emails, secrets"),
        ("[fleets.a]\nmod = 1", {}, "unknown field `mod` - in `fleets.a`"),
        (
            '[[fleets.a.rules]]\nname = "r"\nwhen = "true"\naction = "hold"',
            {},
            r"`fleets.a.rules\[0\].action` must be one of none,",
        ),
    ],
)
def test_a_bad_setting_names_its_source(tmp_path, text, variables, cause):
    with pytest.raises(ForewarnError, match=cause):
        load(tmp_path, text, **variables)
