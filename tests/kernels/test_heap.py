import heapq

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import exposed, quick, unpacked

from bigLSH.kernels import heap

entries = st.integers(0, 2**63 - 1) | st.integers(0, 5)


@quick
@given(st.lists(entries), st.lists(entries | st.none(), max_size=60))
def test_the_heap_agrees_with_heapq(initial, pushes_and_pops):
    ours, model = np.array(initial + [0] * 60, np.int64), sorted(initial)
    exposed(heap.heapify)(ours, len(model))
    for pushed in pushes_and_pops + [None] * (len(initial) + 60):
        if pushed is not None:
            exposed(heap.push)(ours, len(model), pushed)
            heapq.heappush(model, pushed)
        elif model:
            assert exposed(heap.pop)(ours, len(model)) == heapq.heappop(model)


@quick
@given(st.lists(entries, min_size=1, unique=True), st.integers(1, 12), entries)
def test_choosing_the_least_agrees_with_sorting(given, wanted, above):
    ours, out = np.array(given, np.int64), np.zeros(len(given), np.int64)
    bound = exposed(heap.bound_on_least)(ours, wanted)
    assert min(wanted, len(given)) <= (ours <= bound).sum() <= 2 * wanted
    count = exposed(heap.gather)(ours, above, bound, out)
    assert out[:count].tolist() == [own for own in given if above < own <= bound]


@quick
@given(st.lists(st.tuples(st.floats(-0.0, width=32), st.integers(0, 2**32 - 1)), min_size=1))
def test_entries_sort_as_their_pairs_do(pairs):
    packed = sorted(exposed(heap.entry)(*pair) for pair in pairs)
    assert list(zip(*unpacked(packed), strict=True)) == sorted(pairs)
    parts = exposed(heap.priority_of), exposed(heap.item_of)
    assert [tuple(part(each) for part in parts) for each in packed] == sorted(pairs)
