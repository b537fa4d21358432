"""scikit-learn's KNeighborsTransformer, on a bigLSH index."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

import bigLSH
from bigLSH import checks, options
from bigLSH.errors import InvalidInput, MissingExtra
from bigLSH.inputs import MAX_K
from bigLSH.resources import DEFAULT_MEMORY
from bigLSH.store import disk

try:
    from joblib import effective_n_jobs
    from scipy import sparse
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise MissingExtra("this needs scikit-learn; run: pip install scikit-learn") from error

__all__ = ["NeighborsTransformer"]

_METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine", "hamming", "jaccard")
_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
_MODES = ("distance", "connectivity")
_DTYPES = (np.float64, np.float32, np.float16, np.int8, np.uint8, np.bool_)
_VALUES_A_BATCH = 1 << 22
_LEAST_HASHED_ROWS = 1000  # with fewer, a miss would save next to no time


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Transform X into a sparse graph of its approximate nearest neighbours.

    The parameters up to `n_jobs` are those of `sklearn.neighbors.KNeighborsTransformer`; `recall`,
    `guarantee` and `memory` are those of `bigLSH.build`. Each fit keeps its index in a new folder
    under `directory`, which is removed with the estimator. docs/sklearn.md has the details.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 0.95,
        guarantee: bool = False,
        memory: int | str = DEFAULT_MEMORY,
        directory: str | Path | None = None,
        random_state: Any = 0,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall
        self.guarantee = guarantee
        self.memory = memory
        self.directory = directory
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X. `y` is ignored."""
        checks.choice("mode", self.mode, _MODES)
        checks.choice("algorithm", self.algorithm, ("auto", "ball_tree", "kd_tree", "brute"))
        checks.whole("n_neighbors", self.n_neighbors, 1, MAX_K - 1)
        metric = self._effective_metric()
        X = self._validated(X, metric, reset=True)
        self._stored = _TemporaryIndex.build(
            X,
            self.directory,
            metric=metric.removeprefix("sq"),
            recall=self.recall,
            guarantee=self.guarantee,
            memory=self.memory,
            threads=effective_n_jobs(self.n_jobs),
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
            progress=False,
        )
        self.effective_metric_: str = metric
        self.effective_metric_params_: dict[str, Any] = {}
        self.n_samples_fit_ = self._n_features_out = X.shape[0]
        return self

    def transform(self, X: Any) -> Any:
        """The graph from X to the fitted rows.

        In distance mode a row has `n_neighbors` + 1 entries, since a fitted row is its own
        neighbour, at an explicit distance of 0.
        """
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """The graph among the rows of X, in which each row is its own first neighbour."""
        self.fit(X)
        others, count = self.n_neighbors - (self.mode != "distance"), self.n_samples_fit_
        if not 0 < others < count:
            return self.transform(X)
        distances, rows = self.kneighbors(None, others)
        return self._graph(
            np.c_[np.zeros(count), distances], np.c_[np.arange(count), rows], self.mode
        )

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """(distances, row numbers), nearest first. Without X: each fitted row's, but for itself."""
        check_is_fitted(self)
        asked = self.n_neighbors if n_neighbors is None else n_neighbors
        k, own = checks.whole("n_neighbors", asked, 1, MAX_K - 1), X is None
        X = None if own else self._validated(X, self.effective_metric_, reset=False)
        count = self.n_samples_fit_ if own else X.shape[0]
        if k + own > self.n_samples_fit_:
            raise InvalidInput(
                f"Expected n_neighbors {'<' if own else '<='} n_samples_fit, but n_neighbors = "
                f"{k}, n_samples_fit = {self.n_samples_fit_}, n_samples = {count}"
            )
        exact = self.algorithm == "brute" or self.n_samples_fit_ < _LEAST_HASHED_ROWS
        terms: Any = {
            "recall": 1 if exact else self.recall,
            "threads": effective_n_jobs(self.n_jobs),
        }
        distances, rows = np.empty((count, k)), np.empty((count, k), np.intp)
        blocks = self.index_.neighbours(k, **terms) if own else self._searched(X, k, terms)
        for places, nearest, apart in blocks:
            rows[places], distances[places] = nearest, apart
        if self.effective_metric_ == "sqeuclidean":
            distances **= 2
        elif self.effective_metric_ == "hamming":
            distances /= self.n_features_in_
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR graph, each row's entries nearest first."""
        checks.choice("mode", mode, _MODES)
        distances, rows = self.kneighbors(X, n_neighbors)
        return self._graph(distances, rows, mode)

    def _graph(self, distances: np.ndarray, rows: np.ndarray, mode: str) -> Any:
        weights = distances.ravel() if mode == "distance" else np.ones(rows.size)
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        graph = sparse.csr_matrix((weights, rows.ravel(), starts), (len(rows), self.n_samples_fit_))
        return (
            sparse.csr_array(graph) if get_config().get("sparse_interface") == "sparray" else graph
        )

    @property
    def index_(self) -> "bigLSH.Index":
        """The fitted index, whose ids are row numbers. `index_.backup(path)` keeps a copy."""
        check_is_fitted(self)
        return self._stored.index

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stored")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _effective_metric(self) -> str:
        params = dict(self.metric_params or {})
        p = params.pop("p", self.p)
        if params:
            raise InvalidInput(f"metric_params cannot hold {', '.join(params)}; leave it out")
        checks.choice("metric", self.metric, ("minkowski", *_METRICS, *_ALIASES))
        if self.metric != "minkowski":
            return _ALIASES.get(self.metric, self.metric)
        if p not in (1, 2):
            raise InvalidInput(f"p={p!r} has no hash family; give 1 or 2")
        return "manhattan" if p == 1 else "euclidean"

    def _validated(self, X: Any, metric: str, reset: bool) -> Any:
        X = validate_data(self, X, accept_sparse="csr", dtype=_DTYPES, reset=reset)
        return sparse.csr_array(X != 0) if metric == "jaccard" else X

    def _searched(self, X: Any, k: int, terms: dict[str, Any]) -> Iterator[tuple[Any, Any, Any]]:
        """Queries are widened to float64, and sparse ones made dense, a batch at a time."""
        width = 0 if self.effective_metric_ == "jaccard" else self.n_features_in_
        step = max(1, _VALUES_A_BATCH // (width + k))
        for start in range(0, X.shape[0], step):
            hits = self.index_.search(X[start : start + step], k, **terms)
            yield slice(start, start + step), hits.ids, hits.distances


class _TemporaryIndex:
    """An index that lasts as long as this object. A pickle of it holds all the index's bytes."""

    def __init__(self, directory: str | Path | None) -> None:
        self._directory = directory
        parent = options.as_path("directory", directory or tempfile.gettempdir())
        with disk.explained(parent):
            parent.mkdir(parents=True, exist_ok=True)
            self._folder = Path(tempfile.mkdtemp(prefix="bigLSH-", dir=parent))
        self._remove = weakref.finalize(self, _remove, self._folder, os.getpid())

    @classmethod
    def build(cls, points: Any, directory: str | Path | None, **keywords: Any) -> Self:
        stored = cls(directory)
        try:
            bigLSH.build(points, stored._folder, **keywords)
        except BaseException:
            stored._remove()
            raise
        stored._open()
        return stored

    def _open(self) -> None:
        self.index = bigLSH.open(self._folder, progress=False)

    def __getstate__(self) -> tuple[str | Path | None, dict[str, np.ndarray]]:
        self.index.verify()  # a file that a cleaner of temporary folders took must not go unnoticed
        paths = sorted(path for path in self._folder.rglob("*") if path.is_file())
        files = {str(path.relative_to(self._folder)): np.fromfile(path, np.uint8) for path in paths}
        return self._directory, files

    def __setstate__(self, state: tuple[str | Path | None, dict[str, np.ndarray]]) -> None:
        directory, files = state
        # The pickle may have come from a machine with other disks.
        usable = directory and os.access(os.path.expanduser(directory), os.W_OK)
        _TemporaryIndex.__init__(self, directory if usable else None)
        with disk.explained(self._folder):
            for name, data in files.items():
                (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                data.tofile(self._folder / name)
        self._open()


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's index alone
        shutil.rmtree(folder, ignore_errors=True)
