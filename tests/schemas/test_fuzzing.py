"""What the fuzzer found, and that its seeds and mutations still reach the readers."""

import json
from random import Random

import pytest

from benchmarks.fuzz import seeds, targets
from benchmarks.fuzz.mutation import Mutator
from forewarn.schemas.runs import read_runs

TABLE = seeds.as_parquet([{"run_id": "r", "steps": [{"tool": "t"}]}])


@pytest.mark.parametrize(
    ("target", "data"),
    [
        ("events", b'{"type": "a\\nb", "run_id": "r"}'),
        ("otlp", b'\x01{"resourceSpans": "a\\nb"}'),
        ("runs", TABLE[:4] + b"\xff" * 20 + TABLE[24:]),
        ("runs", b'[{"role": "user", "content": [{"type": "text", "\\ud800": 1}]}]'),
        ("runs", b'{"messages": [{"role": "\\ud800"}]}'),
        ("runs", b'{"conv_id": 1, "turns": "[{\\"role\\": \\"a\\", \\"\\\\ud800\\": 1}]"}'),
    ],
    ids=range(6),
)
def test_an_input_that_once_failed(target, data):
    targets.TARGETS[target](data)


def test_a_lone_surrogate_in_a_field_name_costs_no_run(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"role": "user", "content": "Hi", "\ud800": 1}]))
    assert [run.start.task for run in read_runs([tmp_path])] == ["Hi"]


def test_each_run_seed_is_read(tmp_path):
    for seed in seeds.run_seeds():
        (tmp_path / "a.json").write_bytes(seed)
        assert all(run.steps for run in read_runs([tmp_path]))


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_few_mutations(target):
    examples, random = seeds.SEEDS[target](), Random(0)
    mutator = Mutator(target, seeds.words(target), examples)
    changed = {mutator.mutate(random.choice(examples), 16_384, random) for _ in range(200)} - {None}
    assert len(changed) > 80
    for data in (*examples, *changed):
        targets.TARGETS[target](data)
