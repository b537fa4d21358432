"""k and L against the formulas."""

import math

import numpy as np
import pytest
from families.trials import BITS, CASES, around, as_sample
from hypothesis import given, settings
from hypothesis import strategies as st

from bigLSH import families
from bigLSH.errors import InvalidInput
from bigLSH.families.random import tables_needed, theorem_parameters
from bigLSH.settings import Settings

quick = settings(derandomize=True, deadline=None)


def plan_of(case, points, rows, **options):
    chosen = Settings(**case.options | options)
    return families.choose(chosen).make_plan(as_sample(case.metric, points, rows), chosen)


def spread_out(case, count=300):
    return around(case.metric, [3 * case.radius] * count, np.random.default_rng(0))[1]


def test_the_theorem_for_a_million_euclidean_points():
    plan = plan_of(CASES[0], spread_out(CASES[0]), 10**6, plan="theorem", radius=50)
    assert (plan["hashes_per_table"], plan["n_tables"], plan["width"]) == (28, 622, 200)
    assert (plan["p1"], plan["p2"]) == pytest.approx((0.8005, 0.6095), abs=1e-4)
    assert plan["rho"] == pytest.approx(0.449, abs=1e-3)


@pytest.mark.parametrize("rows", [300, 10**5])
@pytest.mark.parametrize("c", [1.8, 3])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_theorem_plan_follows_the_formulas(case, c, rows):
    plan = plan_of(case, spread_out(case), rows, plan="theorem", c=c)
    kind, known = families.FAMILIES[case.family], (plan, Settings(**case.options), BITS)
    p1, p2 = kind.collision(case.radius, *known), kind.far_collision(c * case.radius, *known)
    rho = math.log(p1) / math.log(p2)
    assert (plan["p1"], plan["p2"], plan["rho"]) == pytest.approx((p1, p2, rho))
    assert plan["hashes_per_table"] == math.ceil(math.log(rows) / math.log(1 / p2))
    assert plan["n_tables"] == math.ceil(rows**rho / p1)


@quick
@given(st.integers(2, 2**32), st.floats(0.05, 0.99), st.floats(0.01, 0.99))
def test_the_formulas_give_what_the_proof_uses(rows, p1, share):
    p2 = p1 * share
    hashes, tables = theorem_parameters(rows, p1, p2)
    assert rows * p2**hashes <= 1 + 1e-9 < rows * p2 ** (hashes - 1) + 2e-9
    assert tables * p1**hashes >= 1 - 1e-9


@quick
@given(st.floats(1e-6, 0.999), st.floats(1e-3, 0.9))
def test_tables_needed_is_the_fewest_that_reach_the_recall(in_table, miss):
    tables = tables_needed(in_table, miss)
    assert (1 - in_table) ** tables <= miss * (1 + 1e-8)
    assert (1 - in_table) ** (tables - 1) > miss * (1 - 1e-8)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_sampled_plan_takes_the_fewest_hashes_that_leave_one_far_row_a_table(case):
    points, rows = spread_out(case), 1000
    plan, chosen = plan_of(case, points, rows, recall=0.9), Settings(**case.options)
    kind, sample = families.FAMILIES[case.family], as_sample(case.metric, points)
    blank = kind(chosen, sample.dim, plan, {})
    distances = blank.metric.between(sample.points[:1], sample.points[1:], sample.dim)[0]
    far = distances[distances > 2 * case.radius]
    chances = np.array([kind.far_collision(d, plan, chosen, sample.dim) for d in far])
    hashes = plan["hashes_per_table"]
    in_bucket = [rows * np.sum(chances**k) / len(distances) for k in (hashes, hashes - 1)]
    assert in_bucket[0] < 1.2 and in_bucket[1] > 0.8  # the planner averages over other queries
    needed = math.ceil(math.log(0.1) / math.log(1 - plan["p1"] ** hashes))
    assert plan["n_tables"] == min(64, needed)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_given_sizes_are_kept(case):
    plan = plan_of(case, spread_out(case), 10**6, n_tables=3, hashes_per_table=5)
    assert (plan["n_tables"], plan["hashes_per_table"]) == (3, 5)


@pytest.mark.parametrize("rows", [1, 2, 50])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_identical_rows_can_be_planned_for(case, rows):
    plan = plan_of(case, [spread_out(case, 1)[0]] * rows, rows, radius=None)
    assert plan["n_tables"] >= 1 and plan["hashes_per_table"] >= 1 and plan["p1"] >= 0


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        (CASES[0], {"plan": "theorem", "c": 1.01}, "the theorem asks for"),
        (CASES[0], {"plan": "theorem", "reduce": 0.2}, "voids plan='theorem'"),
        (CASES[2], {"metric": "euclidean"}, "does not suit"),
        (CASES[2], {"width": 1}, "width= has no meaning"),
        (CASES[2], {"reduce": 0.2}, "reduce= has no meaning"),
        (CASES[2], {"radius": 2}, "takes in every point"),
        (CASES[4], {"radius": BITS}, "takes in every point"),
        (CASES[5], {"radius": 1}, "takes in every point"),
    ],
)
def test_impossible_plans_are_refused(case, options, message):
    with pytest.raises(InvalidInput, match=message):
        plan_of(case, spread_out(case), 10**6, **options)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "learned"),
        ({"guarantee": True}, "learned"),
        ({"family": "e2lsh"}, "e2lsh"),
        ({"n_tables": 2}, "e2lsh"),
        ({"radius": 1}, "e2lsh"),
        ({"metric": "cosine", "guarantee": True}, "learned"),
        ({"metric": "cosine", "radius": 0.1}, "e2lsh"),
        ({"metric": "cosine", "family": "crosspolytope"}, "crosspolytope"),
        ({"metric": "manhattan"}, "cauchy"),
        ({"metric": "hamming"}, "bitsampling"),
        ({"metric": "jaccard"}, "minhash"),
    ],
)
def test_the_family_chosen(options, name):
    assert families.choose(Settings(**options)).name == name
