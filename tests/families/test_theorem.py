"""The (c, r) query on its worst case: one point at r, and all others just beyond c * r."""

import math

import numpy as np
import pytest
from families.trials import (
    CASES,
    around,
    as_sample,
    as_stored,
    fewest_successes,
    most_successes,
    redrawn_views,
)

from bigLSH import families
from bigLSH.kernels.request import ANY, Request
from bigLSH.searching import queries
from bigLSH.settings import Settings

ROWS, SEEDS, C = 500, 100, 2.0


def near(view, batch, r, give_up):
    request = Request(ANY, view.everything, view.settings.recall, limit=C * r, c=C)
    planned = queries.plan_near(view, request, r, give_up, True)
    return queries.results(view, planned, batch, True, [], True)


def hard_instance(case):
    """Far points come in clumps of 3L copies, so that one collision sets off the stop."""
    rng, settings = np.random.default_rng(0), Settings(**case.options, plan="theorem")
    query, points = around(case.metric, [case.radius] + [C * case.radius + case.step] * ROWS, rng)
    plan = families.choose(settings).make_plan(as_sample(case.metric, points, ROWS), settings)
    clump = 3 * plan["n_tables"]
    return query, [points[1 + row // clump] for row in range(ROWS - 1)] + [points[0]], plan


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_theorem_holds_on_the_hard_instance(case, tmp_path):
    query, points, plan = hard_instance(case)
    batch, tables = as_stored(case.metric, [query]), plan["n_tables"]
    shares_bucket = 1 - (1 - plan["p1"] ** plan["hashes_per_table"]) ** tables
    assert shares_bucket >= 1 - 1 / math.e
    found = gave_up = found_at_last = 0
    for view in redrawn_views(points, tmp_path, SEEDS, **case.options, plan="theorem"):
        result, patient = (near(view, batch, case.radius, give_up) for give_up in (True, False))
        for each in (result, patient):
            assert each.ids.tolist() in ([], [ROWS - 1])
            assert each.distances == pytest.approx([case.radius] * len(each))
            assert 1 <= each.stats.probes <= tables
        assert patient.promise == "proved" and patient.recall == pytest.approx(shares_bucket)
        assert len(patient) or patient.stats.probes == tables
        if result.promise == "gave_up":
            assert (len(result), result.stats.far) == (0, 3 * tables)
        else:
            assert result.promise == "proved" and result.stats.far < 3 * tables
            assert len(result) == len(patient)
        found += len(result)
        gave_up += result.promise == "gave_up"
        found_at_last += len(patient)
    assert found >= SEEDS * (2 / 3 - 1 / math.e)
    assert 0 < gave_up <= SEEDS / 3
    assert fewest_successes(SEEDS, shares_bucket) <= found_at_last
    assert found_at_last <= most_successes(SEEDS, shares_bucket)
