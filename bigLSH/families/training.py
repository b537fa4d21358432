"""Training the learned family's two levels of centres, in memory that no option changes."""

import math

import numpy as np

from bigLSH.families.base import Arrays, Stored
from bigLSH.families.space import embedded, load_embedding
from bigLSH.kernels import routing
from bigLSH.kernels.lanes import LANES
from bigLSH.kernels.linear import as_panels, padded
from bigLSH.kernels.nibble_dot import as_nibble_panels
from bigLSH.kernels.rotation import Rotation, rotate
from bigLSH.kernels.routing import Centres
from bigLSH.resources import map_ahead
from bigLSH.sets import Points

_ROWS_A_CENTRE, _ROWS_A_GROUP = 80, 400
_ITERATIONS, _REFINEMENTS = 10, 2
_SAMPLE_BYTES, _BLOCK_BYTES = 8 << 20, 2 << 20
_MOST_REFINED_BYTES = 48 << 20
_MOST_TRAINING_ROWS = 1 << 22


class Space:
    """Embedded and then rotated, so that coding errors point in no particular direction."""

    def __init__(self, arrays: Arrays, metric: str) -> None:
        self.embedding = load_embedding(arrays, metric)
        self.rotation = Rotation(arrays["shuffles"], arrays["matrices"])
        self.dim = padded(len(self.embedding.mean))

    def place(self, points: Points) -> np.ndarray:
        vectors = embedded(self.embedding, points)
        rotate(self.rotation, vectors, np.empty(self.dim, np.float32))
        return vectors

    def blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        size = max(1, _BLOCK_BYTES // (4 * self.dim))
        return [rows[start : start + size] for start in range(0, len(rows), size)]


def draw_rotation(dim: int, rng: np.random.Generator) -> Arrays:
    rounds = 4 if dim <= LANES**3 else 6
    shuffles = np.array([rng.permutation(dim) for _ in range(rounds)], np.uint32)
    matrices = np.linalg.qr(rng.standard_normal((rounds, LANES, LANES)))[0]
    return {"shuffles": shuffles, "matrices": matrices.astype(np.float32)}


def is_held_out(rows: np.ndarray) -> np.ndarray:
    """An eighth of the rows never train a centre, and so can stand for queries."""
    mixed = rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ mixed >> 32) * np.uint64(0xD6E8FEB86659FD93) >> 61 == 0


def buckets_of(centres: Centres, vectors: np.ndarray) -> np.ndarray:
    buckets = np.empty(len(vectors), np.uint32)
    routing.assign(centres, vectors, routing.new_route(centres), buckets)
    return buckets


def train(
    stored: Stored, space: Space, count: int, rng: np.random.Generator, threads: int
) -> Centres:
    rows = stored.live_sample(min(_ROWS_A_CENTRE * count, _MOST_TRAINING_ROWS), rng)
    rows = rows[~is_held_out(rows)]

    def sample(among: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
        most = min(most, len(among), max(64, _SAMPLE_BYTES // (4 * space.dim)))
        return space.place(stored.take(np.sort(rng.choice(among, most, replace=False))))

    wanted = math.ceil(math.sqrt(count))
    groups = kmeans(sample(rows, _ROWS_A_GROUP * wanted, rng), wanted, rng)
    panels = as_panels(groups.T, LANES, routing.ABSENT)

    def label(block: np.ndarray) -> np.ndarray:
        return _nearest(space.place(stored.take(block)), panels)

    labels = np.concatenate(list(map_ahead(label, space.blocks(rows), threads)))
    used = np.unique(labels)
    seeds = rng.spawn(len(groups))

    def split(group: int) -> np.ndarray:
        members = rows[labels == group]
        share = max(1, round(count * len(members) / len(rows)))
        vectors = sample(members, len(members), seeds[group]) - groups[group]
        return _quantised(kmeans(vectors, share, seeds[group]))

    centres = _assemble(groups[used], list(map_ahead(split, used, threads)))
    if 4 * centres.offsets.size <= _MOST_REFINED_BYTES:
        for _ in range(_REFINEMENTS):
            centres = _refined(centres, stored, space, rows, threads)
    return centres


def _nearest(vectors: np.ndarray, panels: np.ndarray) -> np.ndarray:
    labels = np.empty(len(vectors), np.uint32)
    routing.nearest_centres(vectors, panels, np.empty(LANES * len(panels), np.float32), labels)
    return labels


def kmeans(vectors: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """At most `count` centres, none of them empty."""
    centres = vectors[rng.choice(len(vectors), min(count, len(vectors)), replace=False)]
    for _ in range(_ITERATIONS):
        labels = _nearest(vectors, as_panels(centres.T, LANES, routing.ABSENT))
        labels = np.minimum(labels, np.uint32(len(centres) - 1))  # overflow can pick padding
        sums, sizes = np.zeros_like(centres), np.bincount(labels, minlength=len(centres))
        routing.add_to_sums(vectors, labels, sums)
        centres = sums / sizes.clip(1)[:, None].astype(np.float32)
        centres[sizes == 0] = vectors[rng.integers(len(vectors), size=(sizes == 0).sum())]
    return centres[sizes > 0]


def _quantised(offsets: np.ndarray) -> np.ndarray:
    """Records of `step` and int8 `offsets`."""
    out = np.empty(len(offsets), [("step", "f4"), ("offsets", "i1", offsets.shape[1:])])
    out["step"] = np.abs(offsets).max(axis=1).clip(1e-30) / 127
    out["offsets"] = np.rint(offsets / out["step"][:, None])
    return out


def _assemble(groups: np.ndarray, members: list[np.ndarray]) -> Centres:
    sizes = np.array([len(own) for own in members])
    panels = -(-sizes // LANES)
    first_buckets = LANES * np.concatenate([[0], np.cumsum(panels)])
    offsets = np.zeros((first_buckets[-1], groups.shape[1]), np.int8)
    steps = np.zeros(len(offsets), np.float32)
    for first, own in zip(first_buckets, members, strict=False):
        offsets[first : first + len(own)] = own["offsets"]
        steps[first : first + len(own)] = own["step"]
    return Centres(
        groups,
        as_panels(groups.T, LANES, routing.ABSENT),
        first_buckets,
        sizes,
        np.repeat(np.arange(len(groups)), panels),
        offsets,
        as_nibble_panels(offsets),
        steps,
        np.einsum("ij,ij->i", offsets, offsets, dtype=np.float32) * steps**2,
    )


def _refined(
    centres: Centres, stored: Stored, space: Space, rows: np.ndarray, threads: int
) -> Centres:
    """One step of k-means across the groups' borders, on the assignments that rows will get."""

    def assigned(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vectors = space.place(stored.take(block))
        buckets = buckets_of(centres, vectors)
        return vectors - centres.groups[centres.group_of_panel[buckets // LANES]], buckets

    sums, sizes = np.zeros(centres.offsets.shape, np.float32), np.zeros(len(centres.steps))
    for offsets, buckets in map_ahead(assigned, space.blocks(rows), threads):
        routing.add_to_sums(offsets, buckets, sums)
        np.add.at(sizes, buckets, 1)
    members = []
    for first, size in zip(centres.first_buckets, centres.sizes, strict=False):
        own = slice(first, first + size)
        before = centres.offsets[own] * centres.steps[own, None]
        means = sums[own] / sizes[own, None].clip(1)
        members.append(_quantised(np.where(sizes[own, None] > 0, means, before)))
    return _assemble(centres.groups, members)
