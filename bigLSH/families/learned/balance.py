"""Splitting overfull buckets and merging emptied ones, by training their groups again.

The other groups keep their centres to the bit. So a row whose nearest groups are all among those
keeps its buckets and its codes (after SPFresh: Xu et al., 2023, but with none left astray).
"""

import math

import numpy as np

from bigLSH import costs
from bigLSH.dataset.dataset import Dataset
from bigLSH.families.base import MOVED_KEYS, Homes, Rebalanced
from bigLSH.families.learned import training
from bigLSH.families.learned.model import (
    COUNT,
    SQUARES,
    Model,
    bits_of,
    empty_extents,
    fewest_bits,
    joined_centres,
    joined_parents,
    level,
    level_arrays,
    offsets_of,
)
from bigLSH.families.steps import Steps
from bigLSH.kernels import routing
from bigLSH.metrics import Arrays

# A bucket is overfull at so many times the planned size, and a group emptied at its inverse.
_UNEVEN = 4
_GROWN = 2.5  # times its first size, as a clump cannot be split. Doubling evenly comes to 2
# Nothing is due until overfull buckets are this share of what queries at the rows scan at home,
# or emptied groups have this share of the buckets.
_SCANNED_SHARE, _EMPTIED_SHARE = 0.1, 1 / 32
_DELETED_SAMPLE = 4096
_MOST_RETRAINED = 0.5  # of the rows: past that, all the centres may as well be trained
_GROUP_ROUNDING = (
    0.3  # of the way to a neighbour: coarser than a fresh plan would keep, to spare one
)
MEAN_SQUARES = "mean_squares"  # of the kept buckets' rows, whose records have only bounds on those


def _live_sizes(data: Dataset, model: Model, rng: np.random.Generator) -> np.ndarray:
    """The rows at home in each bucket: those that were filed, less a sample's deleted ones."""
    filed, manifest = model.arrays["extents"][COUNT].astype(np.float64), data.manifest
    since = int(filed.sum()) + manifest.rows - manifest.indexed_rows - manifest.live_rows
    deleted = data.deleted_rows[max(0, manifest.deleted_rows - since) :]
    rows = np.sort(rng.choice(deleted, min(len(deleted), _DELETED_SAMPLE), replace=False))
    for block in training.blocks_of(rows, model):
        homes = model.assign(model.mixed(data.take(block)))[0][0]
        np.subtract.at(filed, homes, len(deleted) / len(rows))
    return filed


def uneven_groups(
    data: Dataset, model: Model, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each group is to be trained again, and about how many live rows are at home in it."""
    arrays, sizes = model.arrays, _live_sizes(data, model, rng)
    planned, scanned = data.live_rows / training.centres_for(data.live_rows), sizes.clip(0) ** 2
    is_overfull = sizes >= np.maximum(_UNEVEN * planned, _GROWN * arrays["first_sizes"])
    is_real = np.isfinite(arrays["bucket_squares"])
    overfull, live, first, buckets = (
        np.add.reduceat(own, arrays["bucket_firsts"][:-1], dtype=np.float64)
        for own in (is_overfull, sizes, arrays["first_sizes"], is_real)
    )
    is_emptied = _UNEVEN * live.clip(0) < np.minimum(first, planned * buckets)
    splits = scanned[is_overfull].sum() >= _SCANNED_SHARE * scanned.sum()
    merges = buckets[is_emptied].sum() >= _EMPTIED_SHARE * buckets.sum()
    return (overfull > 0) & splits | is_emptied & merges, live.clip(0)


def rebalanced(
    data: Dataset, model: Model, homes: Homes, rng: np.random.Generator, threads: int, steps: Steps
) -> Rebalanced | None:
    arrays, own_rng = model.arrays, rng.spawn(1)[0]
    is_retired, live = steps.once(lambda: uneven_groups(data, model, own_rng))
    pooled = live[is_retired].sum()
    if not is_retired.any() or pooled > _MOST_RETRAINED * live.sum():
        return None
    count = round(training.centres_for(data.live_rows) * pooled / data.live_rows)
    retired, firsts = np.flatnonzero(is_retired), arrays["bucket_firsts"]
    share, seeds = training.rows_for(count) / max(1, pooled), rng.spawn(len(is_retired))

    def sample(group: int) -> np.ndarray:
        blocks = homes(range(firsts[group], firsts[group + 1]))
        drawn = (rows[seeds[group].random(len(rows)) < share] for rows in blocks)
        return np.concatenate([firsts[:0], *drawn])

    cost = (1 + pooled) * model.dim * costs.CARRIED_BYTE
    rows = np.sort(np.concatenate(list(steps.map(sample, retired.tolist(), 1, cost))))
    rows, new = rows[~training.is_held_out(rows)], None
    if len(rows):
        new = Model(dict(arrays), model.metric, model.plan)
        groups = max(1, round(count / math.sqrt(training.centres_for(data.live_rows))))
        members = training.train(data, new, rows, count, groups, rng, threads, steps)
        if not _store_like(new, members, model):
            return None
        new.arrays["trained_rows"] = np.full(len(members), data.manifest.indexed_rows)
    return _spliced(arrays, is_retired, new.arrays if new else None)


def _store_like(new: Model, members: list[np.ndarray], old: Model) -> bool:
    """Keep the new centres in the form that the old ones have, if that serves them."""
    arrays, others = new.arrays, int(np.isfinite(old.arrays["bucket_squares"]).sum())
    group_bits, bits = (bits_of(old.arrays, name) for name in ("group", "bucket"))
    trained = arrays["origins"]
    arrays |= level_arrays("group", [trained], group_bits)
    arrays["origins"] = offsets_of(arrays, "group", 0)[: len(trained)].copy()
    members = [own + gap for own, gap in zip(members, trained - arrays["origins"], strict=True)]
    arrays |= level_arrays("bucket", members, bits)
    if fewest_bits([trained], group_bits, share=_GROUP_ROUNDING) > group_bits:
        return False
    if fewest_bits(members, bits, others) > bits:
        return False
    if len(old.arrays["code_offsets"]):
        arrays |= new.rotated_centres()
        return True
    return not new.needs_rotated_centres(others)


def _spliced(old: Arrays, is_retired: np.ndarray, new: Arrays | None) -> Rebalanced:
    """The groups that are kept, in their order, and then the new ones."""
    kept, retired = (old, np.flatnonzero(~is_retired)), (old, np.flatnonzero(is_retired))
    parts = [kept, *([(new, np.arange(len(new["origins"])))] if new else [])]
    arrays = joined_centres("group", "group", parts) | joined_parents("bucket", parts)
    is_kept, keys = np.repeat(~is_retired, np.diff(old["bucket_firsts"])), arrays["bucket_squares"]
    for role in ("origins", "trained_rows"):
        arrays[role] = np.concatenate([own[role][groups] for own, groups in parts])
    if len(old["code_offsets"]):
        added = [new["code_offsets"]] if new else []
        arrays["code_origins"] = np.concatenate([own["code_origins"][at] for own, at in parts])
        arrays["code_offsets"] = np.concatenate([old["code_offsets"][is_kept], *added])
    arrays["extents"], tried = empty_extents(len(keys)), old["tried_radii"][is_kept]
    arrays["tried_radii"] = np.pad(tried, (0, len(keys) - len(tried)))
    notes = joined_centres("near", "group", [*parts, retired]) | {
        "kept_groups": np.array(len(kept[1])),
        MOVED_KEYS: np.where(is_kept, is_kept.cumsum() - 1, -1),
        MEAN_SQUARES: (old["extents"][SQUARES] / old["extents"][COUNT].clip(1))[is_kept],
    }
    return Rebalanced({"centres": int(np.isfinite(keys).sum())}, arrays, notes)


def is_near_change(model: Model, vectors: np.ndarray) -> np.ndarray:
    """Whether routing each mixed vector may open a new group, or may have opened a retired one."""
    kept = int(model.arrays["kept_groups"])
    return count_nearer_groups(model, "near", kept, vectors) < model.plan["beam"]


def count_nearer_groups(model: Model, name: str, kept: int, vectors: np.ndarray) -> np.ndarray:
    groups = level(model.arrays, name, np.zeros((1, model.dim), np.float32))
    scratch, counts = np.empty(len(groups.squares), np.float32), np.empty(len(vectors), np.int64)
    routing.count_nearer(groups, kept, vectors, scratch, counts)
    return counts
