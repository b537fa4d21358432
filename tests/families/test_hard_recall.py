"""Data and queries on which a stop rule that extrapolates falls short. Each build stands alone."""

import numpy as np
import pytest
from reference import floor_for, nearest

import bigLSH

ROWS, QUERIES = 20_000, 400


def assert_delivered(index, queries, points, ks=(1, 10, 100)):
    """A query may go on to a proof or a scan here, so all are counted."""
    truth = nearest(queries, points, max(ks))
    for k in ks:
        for recall in (0.8, 0.95):
            found = index.search(queries, k, recall=recall).distances
            delivered = (found <= truth[:, [k - 1]] * (1 + 1e-9)).mean()
            assert delivered >= floor_for(recall, len(queries)), (k, recall)


def cities(rng, count):
    places, weights = np.random.default_rng(0).uniform(-90, 90, (200, 2)), 1 / np.arange(1, 201)
    chosen = rng.choice(200, count, p=weights / weights.sum())
    return places[chosen] + rng.normal(0, 0.05, (count, 2))


def dominant_column(rng, count):
    return np.c_[1e6 * rng.random(count), rng.normal(size=(count, 3))].astype(np.float32)


def mixed_scales(rng, count):
    return rng.normal(size=(count, 12)) * 10.0 ** rng.integers(-2, 2, (count, 1))


def heavy_tails(rng, count):
    return rng.standard_t(2, (count, 6))


@pytest.mark.parametrize("draw", [cities, dominant_column, mixed_scales, heavy_tails])
def test_queries_like_the_rows_and_outside_them(tmp_path, draw):
    rng = np.random.default_rng(1)
    points, queries = draw(rng, ROWS), draw(rng, QUERIES)
    index, middle = bigLSH.build(points, tmp_path), points.mean(axis=0)
    assert set(index.search(queries).promise) != {"exact"}
    for scale in (1, 0.25, 3):
        assert_delivered(index, middle + scale * (queries - middle), points)


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_a_new_cluster_among_old_ones(tmp_path, seed):
    def around(centres, count):
        return rng.choice(centres, count) + 0.3 * rng.normal(size=(count, 32))

    rng = np.random.default_rng(seed)
    old, new = rng.normal(size=(100, 32)), 2 * rng.normal(size=(1, 32))
    points = around(old, ROWS)
    bigLSH.build(points, tmp_path)
    index = bigLSH.open(tmp_path, "r+")
    for rows in (around(new, 800), around(new, 400), around(old, 8000)):
        index.add(rows)
        points = np.vstack([points, rows])
        assert_delivered(index, around(new, QUERIES), points, ks=(10,))


def test_a_new_topic_has_its_recall_before_any_check_could_notice_it(tmp_path):
    def topics(count, among):
        """Each has 15 themes, which the centres of other topics know nothing of."""
        chosen = themes[rng.choice(among, count), rng.integers(15, size=count)]
        return chosen + 0.7 * rng.normal(size=(count, 64))

    rng = np.random.default_rng(5)
    themes = 0.4 * rng.normal(size=(41, 1, 64)) + 0.5 * rng.normal(size=(41, 15, 64))
    points = np.vstack([topics(ROWS + 200, range(40)), topics(750, [40])])
    bigLSH.build(points[:ROWS], tmp_path)
    index, usual = bigLSH.open(tmp_path, "r+"), topics(QUERIES, range(40))
    before = np.median(index.search(usual).stats.probes)
    index.add(points[ROWS : ROWS + 200])
    assert np.median(index.search(usual).stats.probes) <= before + 1
    index.add(points[ROWS + 200 :])
    assert_delivered(index, topics(QUERIES, [40]), points, ks=(10,))


def test_a_wide_cluster_among_small_ones_has_its_recall_after_a_split_and_a_fresh_plan(tmp_path):
    """The old ones each fit in a bucket or two, so most trials need next to no probes."""
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(200, 32)), 2 * rng.normal(size=32)
    centres = np.vstack([rng.choice(old, 30_000), np.tile(new, (1800 + QUERIES, 1))])
    points, queries = np.split(centres + 0.3 * rng.normal(size=centres.shape), [-QUERIES])
    bigLSH.build(points[:22_000], tmp_path)
    index = bigLSH.open(tmp_path, "r+")
    before = index.info()["centres"]
    index.add(points[22_000:])
    assert before < index.info()["centres"] < len(points) / 128
    assert_delivered(index, queries, points, ks=(10,))
    index.compact()
    assert_delivered(index, queries, points)


def test_a_query_beyond_all_trials_is_not_called_measured(tmp_path):
    points = np.random.default_rng(3).normal(size=(ROWS // 2, 256))
    index = bigLSH.build(points, tmp_path)
    assert "measured" not in index.search(8 * points[::-1][:20, ::-1]).promise


def test_calibrate_covers_the_queries_given_through_later_changes(tmp_path):
    rng = np.random.default_rng(4)
    sheet = rng.normal(size=(16, 128))
    points, (given, later) = rng.normal(size=(ROWS, 16)) @ sheet, rng.normal(size=(2, QUERIES, 16))
    given, later = 10 * given @ sheet, 10 * later @ sheet
    bigLSH.build(points, tmp_path)
    index = bigLSH.open(tmp_path, "r+")
    assert "measured" not in index.search(later).promise
    for change in (
        lambda: index.calibrate(given),
        lambda: index.delete(range(2000)),
        index.compact,
    ):
        change()
        assert index.search(later).promise.count("measured") > 0.9 * QUERIES
        assert_delivered(index, later, points[ROWS - len(index) :], ks=(10,))
