import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forewarn.serving.engines.prefix_tree import PrefixTree


def ids(*values):
    return np.array(values, np.int32)


prompts = st.lists(st.integers(0, 2), min_size=1, max_size=8)


@given(st.lists(st.lists(prompts, min_size=1, max_size=3), max_size=25))
def test_a_slot_that_is_found_holds_that_very_prefix(batches):
    tree, held = PrefixTree(24), {}
    for batch in batches:
        tree.begin_batch()
        given_out = []
        for prompt in batch:
            known, slots = tree.find(ids(*prompt)), tree.add(ids(*prompt))
            held |= {slots[at]: prompt[: at + 1] for at in range(known, len(prompt))}
            given_out.append(slots)
        for prompt, slots in zip(batch, given_out, strict=True):
            assert [held[slot] for slot in slots] == [prompt[: n + 1] for n in range(len(prompt))]
        assert set(held) <= set(range(24))


def test_the_end_of_the_least_recently_used_prompt_goes_first():
    tree = PrefixTree(8)
    for prompt in (ids(9, 9, 1, 1, 1), ids(9, 9, 2, 2, 2), ids(9, 9, 1, 1, 1), ids(9, 9, 3, 3)):
        tree.begin_batch()
        tree.add(prompt)
    assert [tree.find(ids(9, 9, n, n, n)) for n in (1, 2, 3)] == [5, 3, 4]


def test_a_batch_never_loses_its_own_slots():
    tree = PrefixTree(4)
    tree.add(ids(1, 2, 3))
    with pytest.raises(MemoryError):
        tree.add(ids(4, 5))
