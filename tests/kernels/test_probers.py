"""Each random prober's probes, and the miss that it claims for them, against the formulas."""

import itertools
import math

import numpy as np
import pytest
from families.trials import BITS, CASES, DIM, around, as_sample, as_stored, drawn
from scipy import stats

from bigLSH.families.vertex_ranks import within_rank
from bigLSH.kernels.btree import PROBE
from bigLSH.kernels.candidates import SLOT, Candidates
from bigLSH.kernels.rows import as_rows
from bigLSH.kernels.simd.compiler import kernel
from bigLSH.settings import Settings

TABLES = 3


@kernel
def _rounds(prober, queries, distance, rule, slot, met, probes, ends, progress):
    prober.begin(0, queries, 0, rule)
    reach, done = prober.reach(0, distance), 0
    for i in range(len(ends)):
        count = prober.next_probes(0, reach, rule, probes[done : done + 64])
        if count == 0:
            return i
        done += count
        ends[i], progress[i] = done, prober.progress(slot, met, reach, rule)
    return len(ends)


def rounds(prober, queries, distance, rule):
    """Rows of (table, first key, last key), and the (probes, progress) after each round."""
    probes, ends, progress = np.zeros(6400, PROBE), np.zeros(100, np.int64), np.zeros(100)
    wave = np.zeros(1, SLOT)[0], Candidates.with_room(1)
    count = _rounds(prober, as_rows(queries), float(distance), rule, *wave, probes, ends, progress)
    made = probes[["table", "first_key", "last_key"]][: ends[count - 1]].tolist()
    return list(map(list, made)), list(zip(ends[:count], progress, strict=False))


def walked(case, hashes, seed):
    query, points = around(case.metric, [case.radius] * 9, np.random.default_rng(seed))
    settings = Settings(**case.options, n_tables=TABLES, hashes_per_table=hashes)
    family = drawn(settings, as_sample(case.metric, points), seed)
    prober, queries = family.prober(1), as_stored(case.metric, [query])
    rounds(prober, as_stored(case.metric, points), case.radius / 2, family.rule(0.5))
    probes, ends = rounds(prober, queries, case.radius, family.rule(1 - 1 / math.e))
    homes = family.hash(queries).keys[:, 0].tolist()
    assert probes[:TABLES] == [[table, key, key] for table, key in enumerate(homes)]
    return family, query, probes, ends


def assert_claims(probes, ends, chances, slack):
    """With a miss of 1 / e allowed, progress is -ln(miss). `chances` has one for each probe."""
    tables = np.array(probes)[:, 0]
    for end, claimed in ends:
        true = -np.log1p(-np.bincount(tables[:end], chances[:end]).clip(0, 1 - 1e-16)).sum()
        assert min(true, 10) * (1 - slack) <= claimed
        assert claimed <= true * (1 + 1e-6) or true > 20 * TABLES


def assert_closed_towards_home(probes, moves):
    """Undoing any one step of a probe gives an earlier probe of its table."""
    seen = set()
    for (table, *_), move in zip(probes, moves, strict=True):
        for i in np.flatnonzero(move):
            assert (table, *move[:i], move[i] - np.sign(move[i]), *move[i + 1 :]) in seen
        assert (table, *move) not in seen
        seen.add((table, *move))


def moves_behind(probes, moves, keys):
    """`keys` is (moves, tables)."""
    known = {(table, key): moves[i] for (i, table), key in np.ndenumerate(keys)}
    return np.array([known[table, key] for table, key, _ in probes])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("case", [CASES[0], CASES[1], CASES[3]], ids=str)
def test_pstable(case, seed):
    hashes, law = 5, stats.cauchy if case.family == "cauchy" else stats.norm
    family, query, probes, ends = walked(case, hashes, seed)
    arrays, length = family.arrays, case.radius
    if case.metric == "cosine":
        query, length = query / np.linalg.norm(query), math.sqrt(2 * length)
    projections = ((query - arrays["mean"]) * arrays["scale"]) @ arrays["directions"][0, :DIM]
    cells, places = divmod(
        projections[: TABLES * hashes].reshape(TABLES, -1) + arrays["offsets"], 1
    )
    every = np.array(list(itertools.product([-1, 0, 1], repeat=hashes)))
    targets = (cells.astype(np.int64) + every[:, None]).view(np.uint64)
    moves = moves_behind(probes, every, (targets * arrays["multipliers"]).sum(axis=2) >> 33)
    assert len(moves) == TABLES * 3**hashes
    assert_closed_towards_home(probes, moves)
    walls, scale = moves - places[np.array(probes)[:, 0]], family.plan["width"] / length
    chances = (law.cdf((walls + 1) * scale) - law.cdf(walls * scale)).prod(axis=1)
    assert_claims(probes, ends, chances, 0.002)


@pytest.mark.parametrize("hashes", [1, 2, 9])
def test_bit_sampling(hashes):
    case = CASES[4]
    family, query, probes, ends = walked(case, hashes, 0)
    every = np.array(list(itertools.product([0, 1], repeat=hashes)))
    bits = query[family.arrays["positions"]] ^ every[:, None].astype(bool)
    keys = np.bitwise_xor.reduce(bits * family.arrays["words"], axis=2) >> 33
    moves, differs = moves_behind(probes, every, keys), case.radius / BITS
    assert len(moves) == TABLES * (every.sum(axis=1) <= 3).sum()
    assert_closed_towards_home(probes, moves)
    assert_claims(probes, ends, np.where(moves, differs, 1 - differs).prod(axis=1), 1e-9)


@pytest.mark.parametrize("hashes", [1, 4, 6, 20])
def test_minhash(hashes):
    case, digits = CASES[5], min(hashes, 6)
    _, _, probes, ends = walked(case, hashes, 0)
    assert len(probes) == TABLES * digits
    found, chances = np.zeros(TABLES), []
    for number, (table, low, high) in enumerate(probes):
        dropped = number // TABLES
        size = 2 ** (dropped * (31 // digits))
        assert (low, high) == (probes[table][1] // size * size, low + size - 1)
        chances.append((1 - case.radius) ** ((digits - dropped) * hashes // digits) - found[table])
        found[table] += chances[-1]
    assert_claims(probes, ends, chances, 1e-9)


@pytest.mark.parametrize("hashes", [1, 3])
def test_crosspolytope(hashes):
    case = CASES[2]
    family, query, probes, ends = walked(case, hashes, 0)
    projections = (query @ family.arrays["directions"][:, :DIM]).reshape(TABLES, hashes, -1)
    signed = np.stack([projections, -projections], axis=-1).reshape(TABLES, hashes, -1)
    by_rank = np.argsort(-signed, axis=2).astype(np.uint64)
    every = np.array(list(itertools.product(range(16), repeat=hashes)))
    vertices = by_rank[np.arange(TABLES)[:, None], np.arange(hashes), every[:, None]]
    moves = moves_behind(probes, every, (vertices * family.arrays["multipliers"]).sum(axis=2) >> 33)
    assert_closed_towards_home(probes, moves)
    by_rank = np.diff(within_rank(np.array([math.acos(1 - case.radius)]))[0], prepend=0)
    assert_claims(probes, ends, by_rank[moves].prod(axis=1), 0.03)
