"""Joins under the random families, bucket against bucket."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigLSH
from bigLSH.kernels import links as kernels
from bigLSH.kernels.ranking import ANSWERED, STATS, UNANSWERED, Hits
from bigLSH.kernels.request import ALL, Request, Selection
from bigLSH.kernels.rows import as_buffers
from bigLSH.searching import join as joins
from bigLSH.searching.reader import Reader
from bigLSH.searching.workspace import Workspace, new_ranker

ROWS, BITS, RADIUS = 3000, 256, 12


def columns(blocks):
    return [np.concatenate(column) for column in zip(*blocks, strict=True)]


def pairs_in(blocks):
    a, b, _ = columns(blocks)
    found = set(zip(a.tolist(), b.tolist(), strict=True))
    assert len(found) == len(a)
    return found


def near_bits(count, seed):
    """Each is a few flips from one of 1,000 rows."""
    rng, centres = np.random.default_rng(seed), np.random.default_rng(0).random((1000, BITS)) < 0.5
    return centres[rng.integers(1000, size=count)] ^ (rng.random((count, BITS)) < 0.02)


def flips(a, b):
    a, b = a.astype(np.float32), b.astype(np.float32)
    return a @ (1 - b.T) + (1 - a) @ b.T


def keys_of(view, bits, tables):
    return view.family.hash(np.packbits(bits, axis=1)).keys[:tables]


@pytest.fixture
def no_probes(monkeypatch):
    monkeypatch.delattr(Workspace, "search")


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    """An index with two segments, rows in none, and deletions; its bits, and its live rows."""
    bits, path = near_bits(ROWS, 1), tmp_path_factory.mktemp("links") / "index"
    bigLSH.build(bits[:2600], path, metric="hamming", radius=RADIUS, recall=0.8)
    with bigLSH.open(path, "r+") as index:
        index.add(bits[2600:-20])
        index.add(bits[-20:])
        index.delete(np.arange(0, ROWS, 11))
    manifest = Reader(path).manifest()
    assert len(manifest.tables) > 1 and manifest.indexed_rows < manifest.rows
    return path, bits, np.arange(ROWS) % 11 > 0


def colliding(changed, others):
    """Which of them share a bucket with which live row within the radius, and the true pairs."""
    path, bits, live = changed
    view = Reader(path).view()
    tables = view.family.bands(RADIUS, 0.8).tables
    shared = np.zeros((len(others), ROWS), bool)
    for theirs, own in zip(keys_of(view, others, tables), keys_of(view, bits, tables), strict=True):
        shared |= theirs[:, None] == own
    near = (flips(others, bits) <= RADIUS) & live
    return shared & near, near


@pytest.mark.parametrize("memory", ["1GB", "200kB"])
def test_pairs_and_groups_are_those_that_share_a_bucket(changed, no_probes, tmp_path, memory):
    path, bits, live = changed
    met, near = (np.triu(own, 1) & live[:, None] for own in colliding(changed, bits))
    index = bigLSH.open(path, memory=memory, scratch=tmp_path)
    assert pairs_in(index.pairs()) == set(map(tuple, np.argwhere(met).tolist()))
    assert near.sum() > met.sum() >= 0.8 * near.sum() > 1000

    ids, group, keep, distances = columns(index.groups())
    assert (ids == np.flatnonzero(live)).all()
    kept = np.isin(np.arange(ROWS), ids[keep])
    droppers = met & kept[:, None]
    assert (keep == ~droppers.any(axis=0)[ids]).mean() > 0.99  # rivals are also compared directly
    assert not droppers[:, kept].any() and kept[group].all()
    assert (distances == (bits[ids] != bits[group]).sum(axis=1)).all() and distances.max() <= RADIUS
    assert not list(tmp_path.iterdir())


def test_others_are_linked_to_an_index_that_is_not_cached(changed, no_probes, monkeypatch):
    others = near_bits(700, 2)
    monkeypatch.setattr(joins, "machine_memory", lambda: 0)
    found = pairs_in(bigLSH.open(changed[0], memory="200kB").join(iter(np.split(others, 7))))
    met, near = colliding(changed, others)
    assert found == set(map(tuple, np.argwhere(met).tolist())) and met.sum() >= 0.8 * near.sum()


def test_rows_probe_where_their_own_buckets_fall_short(changed):
    path, bits, live = changed
    assert Reader(path).view().family.bands(RADIUS, 0.9999) is None
    near = np.triu(flips(bits, bits) <= RADIUS, 1) & live & live[:, None]
    assert len(pairs_in(bigLSH.open(path).pairs(recall=0.9999))) >= 0.999 * near.sum()


def test_shorter_keys_serve_a_wider_radius(tmp_path, monkeypatch):
    sets = np.random.default_rng(0).integers(1 << 40, size=(2000, 30))
    sets = np.vstack([sets, sets + (np.arange(30) < 6)])  # at a distance of 1/3
    index = bigLSH.build(sets, tmp_path, metric="jaccard", radius=0.1, hashes_per_table=12)
    assert Reader(tmp_path).view().family.bands(0.34, 0.9).loose_bits
    monkeypatch.setattr(joins, "if_cheaper", lambda join: None)
    monkeypatch.delattr(Workspace, "search")
    a, b, _ = columns(index.pairs(0.34, recall=0.9))
    assert (b - a == 2000).all() and len(a) >= 0.9 * 2000


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(1, 9), st.integers(1, 400), st.integers(0, 99), st.booleans())
def test_chains_meet_each_row_of_the_buckets_once(changed, tables, buckets, seed, is_capped):
    path, bits, live = changed
    rng, view, count = np.random.default_rng(seed), Reader(path).view(), 5
    keys, asked = (
        rng.integers(buckets, size=(tables, ROWS)),
        rng.integers(buckets, size=(tables, count)),
    )
    links, heads = np.zeros(keys.shape, np.uint32), np.zeros(asked.shape, np.uint32)
    for table, key in np.ndindex(tables, buckets):
        rows = np.flatnonzero(keys[table] == key)
        links[table, rows[:-1]], heads[table, asked[table] == key] = (
            rows[1:] + 1,
            (rows[:1] + 1).sum(),
        )
    places, queries = rng.permutation(count), near_bits(count, seed)
    request = Request(ALL, Selection(view.deleted), 0.9, limit=BITS // 2, places=places)
    size = count * ROWS
    hits = Hits(
        np.empty(size, int), np.empty(size), ROWS * np.arange(count + 1), np.zeros(count, STATS)
    )
    scratch = np.empty(tables, np.int64), np.empty(64, np.int64)
    chains = kernels.Chains(heads, links, 1.0, 0.0, 100.0 if is_capped else np.inf, *scratch)
    given = as_buffers(np.packbits(queries, axis=1))
    left = kernels.follow(chains, new_ranker(view, request), *given, hits, np.arange(count))
    assert left == (hits.stats["outcome"] == UNANSWERED).sum() and (is_capped or not left)
    for query, stats in enumerate(hits.stats):
        shared, true = keys == asked[:, places[query], None], flips(queries[[query]], bits)[0]
        if stats["outcome"] == ANSWERED:
            rows = np.flatnonzero(shared.any(axis=0) & live & (true <= BITS // 2))
            rows = rows[np.argsort(true[rows], kind="stable")]
            assert hits.rows[query * ROWS :][: stats["count"]].tolist() == rows.tolist()
            assert stats["postings"] == shared.sum()
        else:
            assert 100 < stats["postings"] <= min(shared.sum(), 100 + 64 * tables)
