import json
from pathlib import Path
from urllib.parse import quote

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forewarn.schemas import json_schema
from forewarn.schemas.events import Step
from forewarn.schemas.ids import alarm_id, alarm_origin
from forewarn.schemas.topics import Topics
from tests.support.site import description

FOLDER = Path(json_schema.__file__).with_name("json")
EVENT = "type run_id fleet attempt time version "
RECORD = "id fleet run_id attempt time "
FIELDS = {
    "start": EVENT + "task instructions from_step tags agent_version group subject parent_run_id"
    " model tools",
    "step": EVENT + "step agent thought message tool arguments result role error call_id phase"
    " tokens_in tokens_out cost seconds",
    "end": EVENT + "status steps",
    "outcome": EVENT + "success step agent reason source",
    "decision": EVENT + "alarm_id action by reason mode arm",
    "enforcement": EVENT + "alarm_id action state reason",
    "feedback": EVENT + "alarm_id correct by",
    "verdict": RECORD + "step phase status score bundle calibrated incomplete cause",
    "alarm": RECORD + "step blamed_step agent reason score source bundle calibrated tags",
    "intervention": RECORD + "alarm_id action state by reason mode arm tags",
}


def test_the_committed_schemas_are_current():
    committed = {path.name: path.read_text() for path in FOLDER.iterdir()}
    assert committed == json_schema.schema_files(), "run `make schemas`"


@pytest.mark.parametrize("name", FIELDS)
def test_a_schema_has_the_fields_of_the_contract(name):
    schema = json.loads((FOLDER / f"{name}.json").read_text())
    assert set(FIELDS[name].split()) <= schema["$defs"][name.title()]["properties"].keys()


def test_the_event_schema_tells_good_from_bad():
    validator = jsonschema.Draft202012Validator(json.loads((FOLDER / "event.json").read_text()))
    assert validator.is_valid({"type": "step", "run_id": "r", "step": 0, "result": {"a": 1}})
    assert not validator.is_valid({"type": "step", "run_id": "r", "step": -1})
    assert not validator.is_valid({"type": "step", "run_id": "r", "tokens_in": "12"})
    start = {"type": "start", "run_id": "r"}
    assert validator.is_valid(start | {"tools": [{"name": "a", "parameters": {}, "strict": True}]})
    assert not validator.is_valid(start | {"tools": [{"description": "It has no name"}]})


def test_no_description_offers_a_number_for_a_step_that_has_none():
    for text in (*json_schema.schema_files().values(), json.dumps(description())):
        assert '"default": -1' not in text


def test_topic_names():
    names = "steps outcomes verdicts alarms interventions replies dead-letters shadow-verdicts"
    names += " notices checkpoints erasures"
    assert list(Topics.with_prefix("p")) == [f"p.{name}" for name in names.split()]


@given(st.text(min_size=1), st.text(min_size=1), st.text())
def test_an_alarm_id_fits_a_url_and_leads_back_to_its_run(fleet, run_id, source):
    found = alarm_id(Step(fleet=fleet, run_id=run_id, attempt=2, step=7), source)
    assert quote(found, safe="") == found
    assert alarm_origin(found) == (fleet, run_id, 2, 7, source)


@pytest.mark.parametrize("text", ["", "a1", "é", "W10"])
def test_other_text_is_no_alarm_id(text):
    assert alarm_origin(text) is None
