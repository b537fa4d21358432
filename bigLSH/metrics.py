"""The distances that an index can use. Each knows its kernel, and its map into hashed space."""

import math
from typing import Any, ClassVar, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from bigLSH.kernels import distances, sieves, spaces
from bigLSH.kernels.inner_product import FAR, InnerProductSpace
from bigLSH.kernels.linear import padded
from bigLSH.kernels.rows import as_rows
from bigLSH.sets import Points, Sets

Arrays = dict[str, np.ndarray]
_SAMPLE_VALUES = 1 << 19
_MOST_STRETCHED, _MOST_STRETCH = 32, 100
_UNTRIED_WEIGHT = 8


class Metric:
    name: ClassVar[str]
    kind: ClassVar[Literal["vectors", "bits", "sets"]] = "vectors"
    kernel: ClassVar[type[distances.Distance]]
    families: ClassVar[tuple[str, ...]]  # the first that suits the settings is the default
    least: ClassVar[float] = 0.0  # of all distances
    power: ClassVar[int] = 2  # of the norm that measures hashed space
    on_sphere: ClassVar[bool] = False  # whether normalised points have length 1
    placing: ClassVar[type[sieves.Placing]] = sieves.Products

    def distance(self, dim: int | None) -> distances.Distance:
        return self.kernel(dim or 0, self.least)

    def as_queries(self, points: Points) -> Points:
        """Stored rows in the form that kernels take queries in."""
        if self.kind == "vectors" and isinstance(points, np.ndarray):
            return points.astype(np.float64)
        return points

    def between(self, queries: Points, points: Points, dim: int | None) -> np.ndarray:
        """The distance from each of some stored rows to each of others."""
        out = np.empty((len(queries), len(points)))
        rows = as_rows(self.as_queries(queries)), as_rows(points)
        distances.all_distances(self.distance(dim), *rows, out)
        return out

    def normalised(self, points: np.ndarray) -> np.ndarray:
        """As float64, without what the metric ignores."""
        return points.astype(np.float64)

    def length(self, distance: float) -> float:
        """Between normalised points that are this far apart."""
        return distance

    def fit_space(self, points: Points) -> Arrays:
        """Medians, so that an outlier cannot push the other rows out of float32's reach."""
        assert isinstance(points, np.ndarray)
        wide = self.normalised(points[: max(16, _SAMPLE_VALUES // points.shape[1])])
        mean = np.median(wide, axis=0)
        spreads = np.abs(wide - mean).max(axis=1)
        spread = np.median(spreads[spreads > 0]) if spreads.any() else 1.0
        return {"mean": mean, "scale": np.array([1 / max(spread, 1e-200)])}

    def space(self, arrays: Arrays, longest: float = 0.0) -> spaces.Space:
        """With scratch for one thread. No row, once placed, is further than `longest` from 0."""
        return spaces.Space(arrays["mean"], arrays["scale"][0], self.power)

    def sieve(self, sample: Any, queries: int) -> sieves.Sieve:
        """For a scan by so many queries. `sample` has a few rows; of sets, it has the queries."""
        arrays = Metric.fit_space(self, sample)
        space = spaces.Sphere if self.on_sphere else spaces.Space
        # Gaps that underflow in an exact distance must be too small to count here too.
        scale = min(arrays["scale"][0], 1e100)
        return self.placing.in_space(space(arrays["mean"], scale, self.power), queries)

    def spreads(
        self, usual: np.ndarray, radii: np.ndarray, tried: np.ndarray, longest: float, dim: int
    ) -> np.ndarray:
        """What each bucket's rows add to its squared key. `tried` are the radii at calibration."""
        return usual

    def placed(self, arrays: Arrays, points: Points, dim: int = 0) -> np.ndarray:
        """Rows in hashed space, padded with zeros to `dim` or to whole panels."""
        out = np.zeros((len(points), dim or padded(len(arrays["mean"]))), np.float32)
        spaces.place_rows(self.space(arrays), as_rows(points), out)
        return out


class Euclidean(Metric):
    name, kernel, families = "euclidean", distances.Euclidean, ("learned", "e2lsh")


class Cosine(Metric):
    name, kernel, families = "cosine", distances.Cosine, ("learned", "e2lsh", "crosspolytope")
    on_sphere = True

    def normalised(self, points: np.ndarray) -> np.ndarray:
        wide = points.astype(np.float64)
        lengths = np.sqrt(np.einsum("ij,ij->i", wide, wide))
        wide /= np.where(lengths, lengths, 1)[:, None]
        return wide

    def length(self, distance: float) -> float:
        return math.sqrt(2 * min(distance, 2))

    def space(self, arrays: Arrays, longest: float = 0.0) -> spaces.Space:
        return spaces.Sphere(arrays["mean"], arrays["scale"][0], self.power)


class Dot(Metric):
    name, kernel, families, least = "dot", distances.Dot, ("learned",), -math.inf
    placing = sieves.InnerProducts

    def fit_space(self, points: Points) -> Arrays:
        """Queries may be long where rows hardly vary, which adds only noise to their estimates.

        So rows are stretched in their flattest directions, to the spread of a usual one.
        """
        assert isinstance(points, np.ndarray)
        arrays, dim = super().fit_space(points), points.shape[1]
        arrays |= {"directions": np.zeros((0, dim)), "stretches": np.zeros(0)}
        if len(points) >= 2 * dim:  # fewer would make directions look flat that are not
            centred = (points - arrays["mean"]) * arrays["scale"]
            lengths = np.linalg.norm(centred, axis=1, keepdims=True)
            centred *= np.minimum(1, np.quantile(lengths, 0.99) / lengths.clip(1e-300))
            with threadpool_limits(1):
                variances, axes = np.linalg.eigh(centred.T @ centred)
            usual = max(variances[dim // 4], 1e-300)
            stretches = np.sqrt(usual / variances.clip(usual / _MOST_STRETCH**2))[:_MOST_STRETCHED]
            flat = np.flatnonzero(stretches > 2)
            arrays |= {
                "directions": np.ascontiguousarray(axes.T[flat]),
                "stretches": stretches[flat],
            }
        return arrays

    def space(self, arrays: Arrays, longest: float = 0.0) -> spaces.Space:
        mean, scale, wide = (
            arrays["mean"],
            arrays["scale"][0],
            np.zeros(padded(len(arrays["mean"]))),
        )
        stretching = arrays["directions"], arrays["stretches"]
        return InnerProductSpace(mean, scale, 2, *stretching, max(longest, 1e-6), wide)

    def spreads(
        self, usual: np.ndarray, radii: np.ndarray, tried: np.ndarray, longest: float, dim: int
    ) -> np.ndarray:
        """A wide bucket may hold a larger product, and so comes sooner (Bruch et al., 2024).

        A row longer than the trials saw can be any query's best, so its whole length counts.
        """
        likely = radii / math.sqrt(dim)
        lead = np.minimum(radii, likely + _UNTRIED_WEIGHT * (radii - tried))
        return (-2 * FAR * longest * lead).astype(np.float32)


class Manhattan(Metric):
    name, kernel, families, power = "manhattan", distances.Manhattan, ("cauchy",), 1
    placing = sieves.Gaps


class Hamming(Metric):
    name, kind, kernel, families = "hamming", "bits", distances.Hamming, ("bitsampling",)

    def sieve(self, sample: np.ndarray, queries: int) -> sieves.Sieve:
        return sieves.Bits.with_room(queries, -(-sample.shape[1] // 4))


class Jaccard(Metric):
    name, kind, kernel, families = "jaccard", "sets", distances.Jaccard, ("minhash",)

    def sieve(self, sample: Sets, queries: int) -> sieves.Sieve:
        return sieves.Overlaps.of_sets(sample.values, np.diff(sample.offsets))


METRICS: dict[str, Metric] = {
    metric.name: metric() for metric in (Euclidean, Cosine, Dot, Manhattan, Hamming, Jaccard)
}
