import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvrlab.engines.packing import PrefixTree, micro_batches

sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7).map(tuple), min_size=1, max_size=12)


@settings(derandomize=True, deadline=None)
@given(sequences)
def test_a_prefix_tree_has_one_node_for_each_prefix(sequences):
    tree = PrefixTree.of(sequences)
    assert len(tree.tokens) == len({ids[:end] for ids in sequences for end in range(1, len(ids) + 1)})
    for ids, path in zip(sequences, tree.paths, strict=True):
        assert tuple(tree.tokens[path]) == ids and tree.positions[path].tolist() == list(range(len(ids)))
    assert np.concatenate([path[-new:] for path, new in tree.branches]).tolist() == list(range(len(tree.tokens)))


@settings(derandomize=True, deadline=None)
@given(sequences, st.integers(1, 20))
def test_micro_batches_hold_every_row_once_within_the_budget(sequences, budget):
    families = [index % 3 for index in range(len(sequences))]
    batches = micro_batches(sequences, families, budget)
    assert sorted(index for batch in batches for index in batch) == list(range(len(sequences)))
    for batch in batches:
        assert len(batch) == 1 or len(PrefixTree.of([sequences[index] for index in batch]).tokens) <= budget
    bound = set(range(0, len(sequences), 2))
    batches = micro_batches(sequences, families, budget, bound)
    assert sorted(index for batch in batches for index in batch) == list(range(len(sequences)))
    assert sum(len({families[i] for i in bound & set(batch)}) for batch in batches) == len({families[i] for i in bound})
