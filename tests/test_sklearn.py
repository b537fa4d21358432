import copy
import gc
import os
import pickle
import subprocess
import sys
import tempfile

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.manifold import TSNE, trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import bigLSH
from bigLSH.sklearn import NeighborsTransformer

POINTS, QUERIES = np.split(np.random.default_rng(0).normal(size=(90, 12)), [70])


@parametrize_with_checks([NeighborsTransformer()])
def test_estimator_checks(estimator, check):
    check(estimator)


def assert_same_graph(ours, theirs):
    assert type(ours) is type(theirs) and ours.shape == theirs.shape
    np.testing.assert_array_equal(ours.indptr, theirs.indptr)
    np.testing.assert_array_equal(ours.indices, theirs.indices)
    np.testing.assert_allclose(ours.data, theirs.data, atol=1e-6)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"mode": "connectivity"},
        {"p": 1},
        {"metric": "l2", "algorithm": "kd_tree", "leaf_size": 5},
        {"metric": "cityblock"},
        {"metric": "sqeuclidean"},
        {"metric": "cosine", "n_jobs": -1},
    ],
    ids=str,
)
def test_small_data_gives_the_graph_of_scikit_learn(params):
    ours, theirs = NeighborsTransformer(**params), KNeighborsTransformer(**params)
    assert_same_graph(ours.fit_transform(POINTS), theirs.fit_transform(POINTS))
    assert_same_graph(ours.transform(QUERIES), theirs.transform(QUERIES))
    assert_same_graph(ours.kneighbors_graph(), theirs.kneighbors_graph())
    assert_same_graph(*(t.kneighbors_graph(None, 3, "distance") for t in (ours, theirs)))
    assert ours.effective_metric_ == theirs.effective_metric_.replace("l2", "euclidean").replace(
        "cityblock", "manhattan"
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("metric", ["hamming", "jaccard", "euclidean"])
def test_boolean_rows_give_the_distances_of_scipy(metric, form):
    bits = POINTS > 0.3
    bits[5] = False
    fitted, true = NeighborsTransformer(metric=metric).fit(form(bits)), cdist(bits, bits, metric)
    distances, rows = fitted.kneighbors(form(bits))
    np.testing.assert_allclose(distances, np.sort(true)[:, :5])
    np.testing.assert_allclose(distances, np.take_along_axis(true, rows, 1))
    np.testing.assert_allclose(fitted.kneighbors()[0], np.sort(true)[:, 1:6])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(arrays(np.int64, (12, 2), elements=st.integers(0, 2)), st.integers(1, 11))
def test_a_row_is_not_its_own_neighbour_even_among_copies(points, k):
    distances, rows = NeighborsTransformer(n_neighbors=k).fit(points).kneighbors()
    true = cdist(points, points)
    np.fill_diagonal(true, np.inf)
    np.testing.assert_array_equal(rows, np.argsort(true, kind="stable")[:, :k])
    np.testing.assert_allclose(distances, np.sort(true)[:, :k])


def test_each_row_has_itself_as_an_explicit_zero():
    graph = NeighborsTransformer(n_neighbors=3).fit_transform(POINTS)
    assert graph.nnz == 70 * 4
    assert graph.indices[::4].tolist() == list(range(70)) and not graph.data[::4].any()


def test_large_data_is_hashed_and_keeps_the_recall():
    rng = np.random.default_rng(1)
    points = (rng.normal(size=(30_300, 6)) @ rng.normal(size=(6, 32))).astype(np.float32)
    points, queries = points[300:], points[:300]
    fitted = NeighborsTransformer(n_neighbors=10, recall=0.9).fit(points)
    assert "measured" in fitted.index_.search(queries, recall=0.9).promise
    true = np.argsort(cdist(queries, points))[:, :10]
    found = fitted.kneighbors(queries, return_distance=False)
    assert (found[:, :, None] == true[:, None]).any(1).mean() >= 0.88
    np.testing.assert_array_equal(fitted.set_params(algorithm="brute").kneighbors(queries)[1], true)


def test_feeds_dbscan():
    points, _ = make_blobs(300, 5, centers=4, cluster_std=0.3, random_state=0)
    pipeline = make_pipeline(NeighborsTransformer(n_neighbors=20), DBSCAN(1, metric="precomputed"))
    labels = pipeline.fit_predict(points)
    assert labels.max() == 3 and adjusted_rand_score(labels, DBSCAN(1).fit_predict(points)) == 1


def test_feeds_tsne():
    points, _ = make_blobs(100, 5, centers=4, random_state=0)
    tsne = TSNE(perplexity=5, metric="precomputed", init="random", max_iter=300, random_state=0)
    embedded = make_pipeline(NeighborsTransformer(n_neighbors=16), tsne).fit_transform(points)
    assert trustworthiness(points, embedded) > 0.9


def test_feature_names():
    frame = pd.DataFrame(POINTS, columns=["id", *"abcdefghijk"])
    fitted = NeighborsTransformer().fit(frame)
    assert fitted.feature_names_in_.tolist() == list(frame) and fitted.index_.info()["dim"] == 12
    assert fitted.get_feature_names_out().tolist() == [
        f"neighborstransformer{i}" for i in range(70)
    ]
    with pytest.raises(ValueError, match="feature names"):
        fitted.transform(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"p": 3}, "give 1 or 2"),
        ({"metric": "chebyshev"}, "choose from minkowski"),
        ({"metric_params": {"w": [1]}}, "cannot hold w"),
        ({"metric": "hamming"}, "row 0"),
        ({"mode": "weights"}, "mode"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"n_neighbors": 70}, "n_neighbors = 71, n_samples_fit = 70"),
    ],
)
def test_what_cannot_be_done_is_refused(params, message):
    with pytest.raises(bigLSH.Error, match=message):
        NeighborsTransformer(**params).fit_transform(POINTS)


def test_the_folder_is_private_and_goes_with_the_estimator(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    fitted = NeighborsTransformer().fit(POINTS).fit(QUERIES)
    (folder,) = tmp_path.iterdir()
    assert folder.stat().st_mode & 0o077 == 0
    del fitted
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_failed_fit_leaves_no_folder(tmp_path):
    transformer = NeighborsTransformer(metric="hamming", directory=tmp_path)
    with pytest.raises(bigLSH.Error):
        transformer.fit(POINTS)
    assert not list(tmp_path.iterdir())
    with pytest.raises(NotFittedError):
        transformer.transform(POINTS)


def test_clones_and_copies_share_a_directory_but_no_index(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    first = NeighborsTransformer(directory=tmp_path).fit(POINTS)
    expected, twin, other = (
        first.transform(QUERIES),
        copy.deepcopy(first),
        clone(first).fit(QUERIES),
    )
    assert_same_graph(first.transform(QUERIES), expected)
    del first, other
    gc.collect()
    assert_same_graph(twin.transform(QUERIES), expected)
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", twin.index_.path.name}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_remove_the_index():
    fitted = NeighborsTransformer().fit(POINTS)
    if (child := os.fork()) == 0:
        del fitted
        os._exit(0)
    os.waitpid(child, 0)
    assert len(bigLSH.open(fitted.index_.path)) == 70


def test_a_dump_loads_in_a_later_process_without_its_folder(tmp_path):
    fitted = NeighborsTransformer(directory=tmp_path / "gone").fit(POINTS)
    joblib.dump((fitted, QUERIES), tmp_path / "model")
    expected = fitted.transform(QUERIES)
    del fitted
    gc.collect()
    (tmp_path / "gone").rmdir()
    (tmp_path / "temp").mkdir()
    script = "import joblib; t, q = joblib.load('model'); joblib.dump(t.transform(q), 'graph')"
    environment = os.environ | {"TMPDIR": str(tmp_path / "temp")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert_same_graph(joblib.load(tmp_path / "graph"), expected)
    assert not list((tmp_path / "temp").iterdir())


def test_an_index_that_lost_a_file_is_not_pickled():
    fitted = NeighborsTransformer().fit(POINTS)
    next(fitted.index_.path.glob("points-*/c.0.0")).unlink()
    with pytest.raises(bigLSH.Error, match="missing"):
        pickle.dumps(fitted)
