import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigLSH
from bigLSH.searching import engine, join, rare_members


def flat(blocks):
    return [row for block in blocks for row in zip(*(own.tolist() for own in block), strict=True)]


def distance(one, other):
    return len(one ^ other) / max(1, len(one | other))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.integers(2, 90),
    st.sampled_from([3, 12, 60, 700]),
    st.sampled_from([0, 0.1, 0.2, 1 / 3, 0.5, 0.9]),
    st.integers(0, 99),
)
def test_the_filters_lose_no_pair(tmp_path_factory, count, members, r, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("rare") / "index"
    templates = rng.random((3, members)) < rng.random((3, 1))
    marks = templates[rng.integers(3, size=count)] ^ (rng.random((count, members)) < r / 4)
    sets = [set((np.flatnonzero(row) - 5).tolist()) for row in marks]
    bigLSH.build(sets, path, metric="jaccard")
    bigLSH.open(path, "r+").delete(range(1, count, 7))
    live = [row for row in range(count) if row % 7 != 1 and row != 3]
    between = {(a, b): distance(sets[a], sets[b]) for a in live for b in live if a <= b}
    kept, groups = [], []
    for row in live:
        group = next((other for other in kept if between[other, row] <= r), row)
        kept += [row] * (group == row)
        groups.append((row, group, group == row, between[group, row]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(join, "if_cheaper", rare_members.RareMembers)
        patch.setattr("bigLSH.memory.Budget.pairs", 17)  # so that answers overflow
        index = bigLSH.open(path, memory="5kB")  # and the lists are in files
        pairs = sorted(flat(index.pairs(r, exclude=[3])))
        assert pairs == [(a, b, own) for (a, b), own in between.items() if a < b and own <= r]
        assert flat(index.groups(r, exclude=[3])) == groups


@pytest.mark.parametrize("shingle", [5, "words:1"])
def test_lines_from_a_template_are_not_all_compared(tmp_path, monkeypatch, shingle):
    rng, count = np.random.default_rng(0), 4000
    letters = rng.integers(97, 123, (count, 48, 7), np.uint8)
    letters[:, :40], letters[..., -1] = letters[0, :40], 32
    letters[-100:, :47] = letters[:100, :47]
    lines = [own.tobytes().decode() for own in letters]
    index = bigLSH.build(lines, tmp_path / "index", metric="jaccard", shingle=shingle, radius=0.2)
    fetched, made, fill, make = [], [], engine._fill, rare_members.RareMembers

    def counted(*arguments):
        fetched.append((hits := fill(*arguments)).stats["fetched"].sum())
        return hits

    monkeypatch.setattr(engine, "_fill", counted)
    monkeypatch.setattr(rare_members, "RareMembers", lambda own: made.append(make(own)) or made[-1])
    copies = [(row, count - 100 + row) for row in range(100)]
    assert [pair[:2] for pair in flat(index.pairs())] == copies
    assert [(group, row) for row, group, keep, _ in flat(index.groups()) if not keep] == copies
    assert len(made) == 2
    assert sum(fetched) + sum(own._own.touched for own in made) < count**2 / 10


def test_sets_that_hashing_tells_apart_are_not_filed(tmp_path, monkeypatch):
    monkeypatch.delattr(rare_members, "RareMembers")
    sets = np.random.default_rng(0).integers(1 << 40, size=(3000, 20))[np.arange(6000) // 2]
    index = bigLSH.build(sets, tmp_path / "index", metric="jaccard", radius=0.2)
    assert len(flat(index.pairs())) == 3000
