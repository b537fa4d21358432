"""Every random family's keys agree as often as it says."""

import numpy as np
import pytest
from families.trials import CASES, around, as_sample, drawn, fewest_successes, most_successes
from scipy import integrate, stats

from bigLSH.families import FAMILIES
from bigLSH.families.pstable import Cauchy, Gaussian
from bigLSH.metrics import METRICS
from bigLSH.settings import Settings

TABLES, DRAWS = 4000, 5


def test_the_cases_cover_every_random_family_and_its_metrics():
    pairs = {(family, metric.name) for metric in METRICS.values() for family in metric.families}
    assert {family for family, _ in pairs} == FAMILIES.keys()
    pairs = {pair for pair in pairs if FAMILIES[pair[0]].promise == "proved"}
    assert pairs == {(case.family, case.metric) for case in CASES}


@pytest.mark.parametrize("hashes", [1, 3])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_keys_agree_at_the_stated_rate(case, hashes):
    distances = case.radius * np.array([0.25, 1, 2, 4] + [9, 12] * (case.metric == "cosine"))
    query, points = around(case.metric, distances, np.random.default_rng(0))
    sample = as_sample(case.metric, [query, query, *points])
    settings = Settings(**case.options, n_tables=TABLES, hashes_per_table=hashes)
    families = (drawn(settings, sample, seed) for seed in range(DRAWS))
    keys = np.concatenate([family.hash(sample.points).keys for family in families])
    assert keys.max() < 2**31
    assert (keys[:, 0] == keys[:, 1]).all()
    kind = FAMILIES[case.family]
    known = kind.make_plan(sample, settings), settings, sample.dim
    for distance, agreeing in zip(distances, (keys[:, 2:] == keys[:, :1]).sum(axis=0), strict=True):
        low, high = kind.collision(distance, *known), kind.far_collision(distance, *known)
        if case.family == "minhash":
            high += (1 - high) / 2 ** (31 // hashes)  # each hash is one short digit of the key
        assert low <= high < low + 0.001
        assert fewest_successes(len(keys), low**hashes) <= agreeing
        assert agreeing <= most_successes(len(keys), high**hashes)


@pytest.mark.parametrize(("family", "law"), [(Gaussian, stats.norm), (Cauchy, stats.cauchy)])
@pytest.mark.parametrize("cells", [1e-3, 0.5, 2, 4, 30])
def test_the_closed_forms_equal_their_integrals(family, law, cells):
    same_cell = integrate.quad(lambda x: 2 * law.pdf(x) * (1 - x / cells), 0, cells)[0]
    assert family.same_cell(cells) == pytest.approx(same_cell, rel=1e-7)
    assert family.tail(cells) == pytest.approx(law.sf(cells), rel=1e-7)
