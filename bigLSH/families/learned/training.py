"""Training the two levels of centres by k-means, in memory that no option changes."""

import math

import numpy as np

from bigLSH import costs
from bigLSH.dataset.dataset import Dataset
from bigLSH.families.learned.model import Model, fewest_bits, level, level_arrays, offsets_of
from bigLSH.families.steps import Steps
from bigLSH.kernels import routing

# Past so many centres, finding a row's own takes longer than reading a bucket twice as large.
_ROWS_A_BUCKET, _MANY_CENTRES = 128, 1 << 16
_ROWS_A_CENTRE, _LEAST_ROWS_A_CENTRE, _ROWS_A_GROUP = 64, 24, 400
_ITERATIONS, _REFINEMENTS = 8, 2
_SAMPLE_BYTES, _BLOCK_BYTES = 16 << 20, 1 << 20
_MOST_REFINED_BYTES = 48 << 20
_MANY_TRAINING_ROWS, _MOST_TRAINING_ROWS = 1 << 21, 1 << 23


def is_held_out(rows: np.ndarray) -> np.ndarray:
    """An eighth of the rows never train a centre, and so can stand for queries."""
    mixed = rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ mixed >> 32) * np.uint64(0xD6E8FEB86659FD93) >> 61 == 0


def centres_for(rows: int) -> int:
    centres = math.ceil(rows / min(_ROWS_A_BUCKET, max(32, math.sqrt(rows))))
    return min(centres, max(_MANY_CENTRES, centres // 2))


def rows_for(centres: int) -> int:
    """How many to draw for training them."""
    enough = max(_MANY_TRAINING_ROWS, _LEAST_ROWS_A_CENTRE * centres)
    return min(_ROWS_A_CENTRE * centres, enough, _MOST_TRAINING_ROWS)


def train(
    data: Dataset,
    model: Model,
    rows: np.ndarray,
    count: int,
    wanted: int,
    rng: np.random.Generator,
    threads: int,
    steps: Steps,
) -> list[np.ndarray]:
    """Add about `count` centres in `wanted` groups to the model. Return their exact offsets."""
    arrays, blocks = model.arrays, blocks_of(rows, model)

    def sample(among: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
        most = min(most, len(among), max(64, _SAMPLE_BYTES // (4 * model.dim)))
        return model.mixed(data.take(np.sort(rng.choice(among, most, replace=False))))

    routed = len(rows) * model.dim * (costs.TRAINED_VALUE + wanted * costs.ROUTED_VALUE / 3)
    [groups] = steps.once(
        lambda: [kmeans(sample(rows, _ROWS_A_GROUP * wanted, rng), wanted, rng)],
        routed / wanted * 8,
    )
    bits = fewest_bits([groups])

    def label(block: np.ndarray) -> np.ndarray:
        return _nearest(model.mixed(data.take(block)), groups, bits)

    labels = np.concatenate(list(steps.map(label, blocks, threads, routed / 2)))
    used, sizes = np.unique(labels, return_counts=True)
    arrays |= level_arrays("group", [groups[used]], bits)
    origins = arrays["origins"] = offsets_of(arrays, "group", 0)[: len(used)].copy()
    owned, seeds = (
        np.split(rows[np.argsort(labels, kind="stable")], sizes.cumsum()),
        rng.spawn(len(used)),
    )

    def split(group: int) -> np.ndarray:
        share = max(1, round(count * sizes[group] / len(rows)))
        vectors = sample(owned[group], sizes[group], seeds[group]) - origins[group]
        return kmeans(vectors, share, seeds[group]).astype(np.float32)

    members = list(steps.map(split, range(len(used)), threads, routed))
    bits = fewest_bits(members, least=4)
    arrays |= level_arrays("bucket", members, bits)
    for _ in range(_REFINEMENTS if 4 * count * model.dim <= _MOST_REFINED_BYTES else 0):
        members = _refined(data, model, members, blocks, threads, steps, routed)
        arrays |= level_arrays("bucket", members, bits)
    return members


def blocks_of(rows: np.ndarray, model: Model) -> list[np.ndarray]:
    size = max(1, _BLOCK_BYTES // (4 * model.dim))
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _nearest(vectors: np.ndarray, centres: np.ndarray, bits: int) -> np.ndarray:
    own = level(level_arrays("own", [centres], bits), "own", np.zeros_like(centres[:1]))
    labels = np.empty(len(vectors), np.int32)
    routing.nearest_centres(own, vectors, np.empty(len(own.squares), np.float32), labels)
    return labels


def kmeans(vectors: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """At most `count` centres, none of them empty."""
    centres = vectors[rng.choice(len(vectors), min(count, len(vectors)), replace=False)]
    bits = fewest_bits([centres])
    for _ in range(_ITERATIONS):
        labels = _nearest(vectors, centres, bits)
        sums, sizes = np.zeros_like(centres), np.bincount(labels, minlength=len(centres))
        routing.add_to_sums(vectors, labels, sums)
        centres = sums / sizes.clip(1)[:, None].astype(np.float32)
        centres[sizes == 0] = vectors[rng.integers(len(vectors), size=(sizes == 0).sum())]
    return centres[sizes > 0]


def _refined(
    data: Dataset,
    model: Model,
    members: list[np.ndarray],
    blocks: list[np.ndarray],
    threads: int,
    steps: Steps,
    cost: float,
) -> list[np.ndarray]:
    """One step of k-means across the groups' borders, on the assignments that rows will get."""
    firsts = model.arrays["bucket_firsts"]
    sums, sizes = np.zeros((firsts[-1], model.dim), np.float32), np.zeros(firsts[-1], np.float32)

    def assign(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return model.assign(model.mixed(data.take(block)))

    def add(assigned: tuple[np.ndarray, np.ndarray]) -> None:
        buckets, residuals = assigned
        routing.add_to_sums(residuals[0], buckets[0], sums)
        np.add.at(sizes, buckets[0], 1)

    steps.fold(assign, blocks, threads, cost, add, [sums, sizes])
    sums /= sizes[:, None].clip(1)
    return [
        offsets_of(model.arrays, "bucket", group)[: len(own)] + sums[first : first + len(own)]
        for group, (own, first) in enumerate(zip(members, firsts, strict=False))
    ]
