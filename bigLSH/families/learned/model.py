"""The learned family's arrays, and the kernels' views of them."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bigLSH.codecs.residuals import NORMAL_STEP, Centres
from bigLSH.codecs.sketches import sketch_bits
from bigLSH.kernels import routing
from bigLSH.kernels.linear import PANEL
from bigLSH.kernels.rotation import BLOCK_PANEL, BlockRotation, Mixing, mix_rows, rotate_rows
from bigLSH.kernels.routing import Level, Router
from bigLSH.kernels.simd.code_dot import ZERO, as_panels, from_panels
from bigLSH.kernels.simd.lanes import LANES, aligned
from bigLSH.metrics import Arrays, Metric
from bigLSH.sets import Points

_WHOLE_ROTATION = 128  # dimensions; more are rotated in blocks of BLOCK_PANEL
# Centres are kept in so many bits unless that moves too many by this share of the way to a
# neighbour. Four are worth more error: they halve what a query reads to find its buckets.
_ROUNDING_SHARES, _BADLY_ROUNDED = {4: 0.3, 8: 0.04}, 0.01
# One rounding of a query serves all buckets, unless many centres are this much nearer to each
# other than to the middle of the data.
_CROWDED_RATIO, _CROWDED_SHARE = 8, 0.1
_NO_STEPS = np.zeros(0, np.float32)
FARTHEST, SQUARES, COUNT = range(3)  # the extents of the rows that were filed at home in a bucket

Chosen = list[tuple[Arrays, np.ndarray]]  # the arrays of some models, and places in each


def empty_extents(buckets: int) -> np.ndarray:
    extents = np.zeros((3, buckets), np.float32)
    extents[FARTHEST] = -np.inf
    return extents


def draw_rotations(dim: int, rng: np.random.Generator) -> Arrays:
    rounds, block = 4 if dim <= LANES**3 else 6, dim if dim <= _WHOLE_ROTATION else BLOCK_PANEL
    shuffles = np.array([rng.permutation(dim) for _ in range(rounds)], np.uint32)
    return {
        "shuffles": shuffles,
        "rotation": _in_panels(_orthonormal(dim // block, block, block, rng), BLOCK_PANEL),
        "matrices": _orthonormal(rounds, LANES, LANES, rng),
        "sketched": _in_panels(_orthonormal(1, dim, sketch_bits(dim), rng), PANEL),
    }


def _orthonormal(count: int, rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    """QR of Gaussians is uniform once R's diagonal is positive (Mezzadri, 2007)."""
    with threadpool_limits(1):  # the same bits on any machine's number of cores
        q, r = np.linalg.qr(rng.standard_normal((count, rows, columns)))
    return (q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None]).astype(np.float32)


def _in_panels(matrices: np.ndarray, width: int) -> np.ndarray:
    count, rows, columns = matrices.shape
    panels = matrices.reshape(count, rows, columns // width, width).swapaxes(1, 2)
    return np.ascontiguousarray(panels).reshape(-1, rows, width)


def rounded(offsets: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows as unsigned codes, and the step of each. A code's level is itself less `ZERO[bits]`."""
    if bits == 8:
        steps = np.abs(offsets).max(axis=1) / 127
    else:
        steps = NORMAL_STEP * np.sqrt(np.square(offsets, dtype=np.float64).mean(axis=1))
    steps = steps.clip(1e-32).astype(np.float32)
    codes = np.rint(offsets / steps[:, None] + ZERO[bits]).clip(0, 2**bits - 1)
    return codes.astype(np.uint8), steps


def _decoded(codes: np.ndarray, steps: np.ndarray, bits: int) -> np.ndarray:
    return (codes - np.float32(ZERO[bits])) * steps[:, None]


def _to_neighbours(offsets: np.ndarray) -> np.ndarray:
    """Each centre's squared distance to the nearest other."""
    wide = offsets.astype(np.float64)
    squares = np.einsum("ij,ij->i", wide, wide)
    apart = squares[:, None] + squares - 2 * np.einsum("ik,jk->ij", wide, wide)
    np.fill_diagonal(apart, np.inf)
    return apart.min(axis=1)


def fewest_bits(
    members: list[np.ndarray], least: int = 8, others: int = 0, share: float = 0.0
) -> int:
    """That these centres can be kept in, beside so many `others` that are kept well.

    Rounding may move each by this `share` of the way to a neighbour, if that is more than usual.
    """
    apart = [_to_neighbours(offsets) for offsets in members]
    for bits, usual in _ROUNDING_SHARES.items():
        badly = 0
        for offsets, own in zip(members, apart, strict=True) if bits >= least else ():
            errors = np.square(offsets - _decoded(*rounded(offsets, bits), bits), dtype=np.float64)
            badly += int(np.count_nonzero(errors.sum(axis=1) > max(share, usual) ** 2 * own))
        if bits >= least and badly <= _BADLY_ROUNDED * (others + sum(map(len, members))):
            return bits
    return 32


def bits_of(arrays: Arrays, name: str) -> int:
    return arrays[f"{name}_panels"][0].nbytes // (2 * arrays["shuffles"].shape[1])


def level_arrays(name: str, members: list[np.ndarray], bits: int) -> Arrays:
    """`members` has each parent's centres, as offsets from it."""
    parts: list[tuple[np.ndarray, ...]] = []
    for own in members:
        offsets = np.pad(own.astype(np.float32), ((0, -len(own) % LANES), (0, 0)))
        panels, steps = offsets.reshape(-1, LANES, own.shape[1]).swapaxes(1, 2), _NO_STEPS
        if bits < 32:
            codes, steps = rounded(offsets, bits)
            panels, offsets = as_panels(codes, bits), _decoded(codes, steps, bits)
        squares = np.einsum("ij,ij->i", offsets, offsets)
        squares[len(own) :] = np.inf
        parts.append((panels.reshape(len(panels), -1), steps, squares))
    return _level_of(name, parts)


def _level_of(name: str, parts: list[tuple[np.ndarray, ...]]) -> Arrays:
    """From each parent's panels, steps and squares."""
    firsts = np.cumsum([0, *(len(part[2]) for part in parts)])
    joined = map(np.concatenate, zip(*parts, strict=True))
    names = (f"{name}_{role}" for role in ("panels", "steps", "squares", "firsts"))
    return dict(zip(names, [*joined, firsts], strict=True))


def _stored(arrays: Arrays, name: str, parent: int) -> tuple[np.ndarray, ...]:
    first, stop = arrays[f"{name}_firsts"][parent : parent + 2]
    panels = arrays[f"{name}_panels"][first // LANES : stop // LANES]
    return panels, arrays[f"{name}_steps"][first:stop], arrays[f"{name}_squares"][first:stop]


def joined_parents(name: str, chosen: Chosen) -> Arrays:
    """A level with the centres of these parents, as they were stored."""
    return _level_of(name, [_stored(own, name, at) for own, parents in chosen for at in parents])


def joined_centres(name: str, source: str, chosen: Chosen) -> Arrays:
    """The same for single centres of levels that have one parent."""
    parts = []
    for arrays, places in chosen:
        panels, steps, squares = _stored(arrays, source, 0)
        words = panels.view(np.uint32).reshape(len(panels), -1, LANES).swapaxes(1, 2)
        own_steps = steps[places] if len(steps) else steps
        parts.append((words.reshape(len(squares), -1)[places], own_steps, squares[places]))
    words, steps, squares = map(np.concatenate, zip(*parts, strict=True))
    padding = 0, -len(squares) % LANES
    words = np.pad(words, (padding, (0, 0))).reshape(-1, LANES, words.shape[1]).swapaxes(1, 2)
    panels = np.ascontiguousarray(words).reshape(len(words), -1).view(panels.dtype)
    steps = np.pad(steps, padding) if len(steps) else steps
    return _level_of(name, [(panels, steps, np.pad(squares, padding, constant_values=np.inf))])


def level(arrays: Arrays, name: str, origins: np.ndarray) -> Level:
    scratch = aligned(origins.shape[1:], np.float32), aligned(origins.shape[1:], np.int8)
    panels, steps, squares = (arrays[f"{name}_{role}"] for role in ("panels", "steps", "squares"))
    return Level(origins, arrays[f"{name}_firsts"], panels.view(np.uint8), steps, squares, *scratch)


def offsets_of(arrays: Arrays, name: str, parent: int) -> np.ndarray:
    """One parent's centres as they were stored, with those that pad its panels."""
    panels, steps, squares = _stored(arrays, name, parent)
    if not len(steps):
        return panels.reshape(len(panels), -1, LANES).swapaxes(1, 2).reshape(len(squares), -1)
    bits = bits_of(arrays, name)
    return _decoded(from_panels(panels, bits), steps, bits)


class Model:
    """Rows are placed by the metric, mixed, routed, and then rotated for their codes."""

    def __init__(self, arrays: Arrays, metric: Metric, plan: dict[str, Any]) -> None:
        self.arrays, self.metric, self.plan = arrays, metric, plan
        self._routing = plan["beam"], plan["beam_gap"], plan["group_weight"]
        self.mixing = Mixing(arrays["shuffles"], arrays["matrices"])
        self.rotation, self.dim = BlockRotation(arrays["rotation"]), arrays["shuffles"].shape[1]

    def mixed(self, points: Points) -> np.ndarray:
        vectors = self.metric.placed(self.arrays, points, self.dim)
        mix_rows(self.mixing, vectors, np.empty(self.dim, np.float32))
        return vectors

    def rotated(self, vectors: np.ndarray) -> np.ndarray:
        out = np.empty(vectors.shape, np.float32)
        rotate_rows(self.rotation, np.ascontiguousarray(vectors), out)
        return out

    def router(self, slots: int) -> Router:
        groups = level(self.arrays, "group", np.zeros((1, self.dim), np.float32))
        buckets = level(self.arrays, "bucket", self.arrays["origins"])
        to_groups, roundings, nearest = aligned((3, slots, len(groups.squares)), np.float32)
        to_buckets = aligned((slots, len(buckets.squares)), np.float32)
        is_open, best = np.zeros(nearest.shape, np.uint8), np.zeros(nearest.shape, np.int64)
        scratch = to_groups, roundings, to_buckets, is_open, nearest, best
        return Router(groups, buckets, *self._routing, *scratch)

    def assign(self, vectors: np.ndarray, spill: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Each mixed vector's home and second bucket, and its residuals from those."""
        buckets, residuals = (
            np.empty((2, len(vectors)), np.int32),
            np.empty((2, *vectors.shape), np.float32),
        )
        routing.assign(self.router(2), vectors, spill, buckets, residuals)
        return buckets, residuals

    def group_of_panel(self) -> np.ndarray:
        panels = np.diff(self.arrays["bucket_firsts"]) // LANES
        return np.repeat(np.arange(len(panels)), panels)

    def code_arrays(self) -> Arrays:
        """The centres once more, rotated as the codes are, if queries need them."""
        if self.needs_rotated_centres():
            return self.rotated_centres()
        return dict.fromkeys(("code_origins", "code_offsets"), self.arrays["origins"][:0])

    def needs_rotated_centres(self, others: int = 0) -> bool:
        """Beside so many others that do not."""
        origins, firsts, crowded = self.arrays["origins"], self.arrays["bucket_firsts"], 0
        is_real = np.isfinite(self.arrays["bucket_squares"])
        for group, origin in enumerate(origins):
            own = offsets_of(self.arrays, "bucket", group)[
                is_real[firsts[group] : firsts[group + 1]]
            ]
            lengths = np.square(own + origin, dtype=np.float64).sum(axis=1)
            crowded += int(np.count_nonzero(lengths > _CROWDED_RATIO**2 * _to_neighbours(own)))
        return bool(crowded > _CROWDED_SHARE * (others + is_real.sum()))

    def rotated_centres(self) -> Arrays:
        origins = self.arrays["origins"]
        offsets = np.concatenate(
            [offsets_of(self.arrays, "bucket", g) for g in range(len(origins))]
        )
        return {"code_origins": self.rotated(origins), "code_offsets": self.rotated(offsets)}

    def centres(self) -> Centres:
        origins, offsets = self.arrays["code_origins"], self.arrays["code_offsets"].view(np.uint8)
        return Centres(
            origins, self.group_of_panel(), offsets, self.arrays.get("code_steps", _NO_STEPS)
        )
