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
    FARTHEST,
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
from bigLSH.kernels.keys import keys_in, rows_in
from bigLSH.metrics import Arrays

# A bucket is overfull at so many times the planned size, and emptied at its inverse.
_UNEVEN = 4
# An overfull bucket must also have grown so much: more than if all had doubled. So one that is full
# of copies, which no centres can part, is not tried again and again.
_GROWN = 2.5
# Nothing is due until overfull buckets are this share of what queries at the rows scan at home,
# or emptied ones are this share of all. Those count only in a group that has lost so much.
_SCANNED_SHARE, _EMPTIED_SHARE, _LOST_SHARE = 0.1, 1 / 1024, 1 / 8
_DELETED_SAMPLE = 4096
_MOST_RETRAINED = 0.5  # of the rows: past that, all the centres may as well be trained
# Of the way to a neighbour. A fresh plan would keep new groups more finely, but these still serve.
_GROUP_ROUNDING = 0.3
_MEAN_SQUARES = "mean_squares"  # of the kept buckets' rows, whose records have only bounds on those


def first_bounds(arrays: Arrays, extents: np.ndarray) -> Arrays:
    """Of a table written from the first row on. Buckets that a split has kept keep their past."""
    extents, sizes = extents.copy(), extents[COUNT].copy()
    if kept := len(arrays.get(_MEAN_SQUARES, ())):
        extents[SQUARES, :kept] = arrays[_MEAN_SQUARES] * sizes[:kept]
        sizes[:kept] = arrays["first_sizes"][:kept]
    return {"extents": extents, "first_sizes": sizes}


def live_sizes(data: Dataset, model: Model) -> np.ndarray:
    """About the rows at home in each bucket: those filed there, less a sample's deleted ones."""
    rng = np.random.default_rng([data.manifest.settings["seed"], 5])
    filed, manifest = model.arrays["extents"][COUNT].astype(np.float64), data.manifest
    since = int(filed.sum()) + manifest.rows - manifest.indexed_rows - manifest.live_rows
    deleted = data.deleted_rows[max(0, manifest.deleted_rows - since) :]
    rows = np.sort(rng.choice(deleted, min(len(deleted), _DELETED_SAMPLE), replace=False))
    for block in training.blocks_of(rows, model):
        homes = model.assign(model.mixed(data.take(block)))[0][0]
        np.subtract.at(filed, homes, len(deleted) / len(rows))
    return filed


def uneven_groups(arrays: Arrays, sizes: np.ndarray, live_rows: int) -> np.ndarray:
    """Whether each is to be trained again."""
    planned, scanned = live_rows / training.centres_for(live_rows), sizes.clip(0) ** 2
    is_overfull = sizes >= np.maximum(_UNEVEN * planned, _GROWN * arrays["first_sizes"])
    is_emptied = _UNEVEN * sizes.clip(0) < np.minimum(arrays["first_sizes"], planned)
    is_real = np.isfinite(arrays["bucket_squares"])
    overfull, emptied, live, first, buckets = (
        np.add.reduceat(own, arrays["bucket_firsts"][:-1], dtype=np.float64)
        for own in (is_overfull, is_emptied, sizes, arrays["first_sizes"], is_real)
    )
    # A sample of even deletions seems to empty some buckets, but no group more than the others.
    usual = first * sizes.sum() / max(1.0, arrays["extents"][COUNT].sum())
    has_lost = (emptied >= _LOST_SHARE * buckets) & (live <= (1 - _LOST_SHARE) * usual)
    splits = scanned[is_overfull].sum() >= _SCANNED_SHARE * scanned.sum()
    merges = emptied[has_lost].sum() >= _EMPTIED_SHARE * buckets.sum()
    return (overfull > 0) & splits | has_lost & merges


def _retired(
    data: Dataset, model: Model, homes: Homes, steps: Steps
) -> tuple[np.ndarray, np.ndarray]:
    """The uneven groups once their buckets have been counted, and each bucket's size."""
    arrays, firsts = model.arrays, model.arrays["bucket_firsts"]
    [sizes] = steps.once(lambda: [live_sizes(data, model)])
    is_suspect = uneven_groups(arrays, sizes, data.live_rows)

    def counted(keys: range) -> np.ndarray:
        counts = np.zeros(len(keys))
        for postings in homes(keys):
            np.add.at(counts, keys_in(postings) - keys.start, 1)
        return counts

    if suspects := _keys_of(firsts, is_suspect):
        cost = _reading_cost(model, sizes, suspects)
        for keys, counts in zip(suspects, steps.map(counted, suspects, 1, cost), strict=True):
            sizes[keys] = counts
    return is_suspect & uneven_groups(arrays, sizes, data.live_rows), sizes


def _keys_of(firsts: np.ndarray, is_chosen: np.ndarray) -> list[range]:
    return [range(firsts[group], firsts[group + 1]) for group in np.flatnonzero(is_chosen)]


def _reading_cost(model: Model, sizes: np.ndarray, groups: list[range]) -> float:
    rows = sum(sizes[keys].clip(0).sum() for keys in groups)
    return (1 + rows) * model.dim * costs.CARRIED_BYTE


def rebalanced(
    data: Dataset, model: Model, homes: Homes, rng: np.random.Generator, threads: int, steps: Steps
) -> Rebalanced | None:
    arrays, (is_retired, sizes) = model.arrays, _retired(data, model, homes, steps)
    if not (retired := _keys_of(arrays["bucket_firsts"], is_retired)):
        return Rebalanced({}, {}, {})
    if (pooled := sum(sizes[keys].sum() for keys in retired)) > _MOST_RETRAINED * data.live_rows:
        return None
    count = round(training.centres_for(data.live_rows) * pooled / data.live_rows)
    share = training.rows_for(count) / max(1, pooled)
    seeds = dict(zip(retired, rng.spawn(len(retired)), strict=True))

    def sample(keys: range) -> np.ndarray:
        drawn = (own[seeds[keys].random(len(own)) < share] for own in homes(keys))
        return rows_in(np.concatenate([np.zeros(0, np.int64), *drawn]))

    drawn = steps.map(sample, retired, 1, _reading_cost(model, sizes, retired))
    rows = np.sort(np.concatenate(list(drawn)))
    rows, new = rows[~training.is_held_out(rows)], None
    if len(rows):
        new = Model(dict(arrays), model.metric, model.plan)
        groups = max(1, round(count / math.sqrt(training.centres_for(data.live_rows))))
        members = training.train(data, new, rows, count, groups, rng, threads, steps)
        if not _store_like(new, members, model):
            return None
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
    arrays["origins"] = np.concatenate([own["origins"][groups] for own, groups in parts])
    if len(old["code_offsets"]):
        added = [new["code_offsets"]] if new else []
        arrays["code_origins"] = np.concatenate([own["code_origins"][at] for own, at in parts])
        arrays["code_offsets"] = np.concatenate([old["code_offsets"][is_kept], *added])
    arrays["extents"] = empty_extents(len(keys))
    # Also for a bucket that is left empty: the stop rule judges a query by its home's radius.
    arrays["extents"][FARTHEST, : is_kept.sum()] = old["extents"][FARTHEST, is_kept]
    for role in ("tried_radii", "first_sizes"):
        arrays[role] = np.pad(old[role][is_kept], (0, len(keys) - is_kept.sum()))
    notes = joined_centres("near", "group", [*parts, retired]) | {
        "kept_groups": np.array(len(kept[1])),
        MOVED_KEYS: np.where(is_kept, is_kept.cumsum() - 1, -1),
        _MEAN_SQUARES: (old["extents"][SQUARES] / old["extents"][COUNT].clip(1))[is_kept],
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
