"""Compiling and loading kernels ahead of need.

A kernel is specialised for a metric, a family and a format, never for sizes or values. So every
call is rehearsed on a small stand-in, and the index itself does only what its format may alter.
"""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH import families
from bigLSH.errors import MissingExtra
from bigLSH.families import Family
from bigLSH.families.random import Bands, RandomFamily
from bigLSH.fields.conditions import Condition
from bigLSH.inputs.hashing import hash_shingles
from bigLSH.kernels.request import ALL, NEAREST, Request
from bigLSH.kernels.rows import as_rows, read_spans
from bigLSH.memory import LEAST_MEMORY, Budget
from bigLSH.metrics import METRICS, Metric
from bigLSH.progress import Progress
from bigLSH.resources import now
from bigLSH.searching import bucket_join, buckets, engine
from bigLSH.searching.join import Join
from bigLSH.searching.links import Links
from bigLSH.searching.rare_members import RareMembers
from bigLSH.searching.reader import Reader
from bigLSH.searching.view import View
from bigLSH.settings import Settings
from bigLSH.store import disk

_DIM, _MEMBERS = 128, 8  # wide enough to be reduced
_LEAST_ROWS, _BATCH = 700, 20


def touch(view: View) -> None:
    """Map the index's files, hash a row, and start a query by each method, with no time to run."""
    view.pin()
    if (family := view.family) is None:
        return
    row = view.take(np.zeros(1, np.int64))
    family.hash(row)
    for guarantee in (False, True):
        request = Request(NEAREST, view.everything, 0.5, guarantee, k=1, deadline=now())
        for method in family.methods(request, view):
            engine.answer(view, view.metric.as_queries(row), engine.plan(view, request, [method]))


def load_field_libraries(view: View) -> None:
    """pyarrow, and DuckDB if it is installed."""
    if view.fields.types:
        with suppress(MissingExtra):
            for where in (dict[str, Any](), "true"):
                Condition.of(where).bind({}).passes({}, 1)


def families_of(view: View, with_changes: bool) -> set[type[Family]]:
    """The stored one, and that of the next plan, which can differ in format 1."""
    chosen, plan = families.choose(view.settings), view.manifest.plan
    stored = families.FAMILIES[plan["family"]] if plan else chosen
    return {stored, chosen} if with_changes else {stored}


def rehearse(
    settings: Settings,
    family: type[Family],
    build: Callable[..., Any],
    with_changes: bool,
    scratch: Path | None,
) -> None:
    """`build` is the public one."""
    metric = METRICS[settings.metric]
    points = _made_up(metric, max(family.least_rows + 2 * _BATCH, _LEAST_ROWS))
    alike = {"metric": metric.name, "family": family.name, "reduce": settings.reduce and 1.0}
    parent = scratch or Path(tempfile.gettempdir())
    with disk.explained(parent):
        disk.make_folder(parent)
        with tempfile.TemporaryDirectory(prefix="bigLSH-", dir=parent) as folder:
            ids = np.arange(len(points))[::-1]  # so that they need a table
            with build(points, folder, ids=ids, progress=False, **alike) as index:
                _read(index, points[:_BATCH])
            read_spans(as_rows(ids), ids[:0].copy(), np.empty((0, 2), np.int64))  # for string ids
            if metric.kind == "sets":
                _shingle_and_join(Reader(Path(folder)).view())
            elif bucket_join.serves(view := Reader(Path(folder)).view()):
                _join_buckets(view)
            if issubclass(family, RandomFamily):
                _join_links(Reader(Path(folder)).view())
            if with_changes and family.is_calibrated:
                _rebalance(Reader(Path(folder)).view())
            if with_changes:
                with type(index)(folder, "r+") as index:
                    _change(index, points, family.is_calibrated)


def _made_up(metric: Metric, rows: int) -> Any:
    rng = np.random.default_rng(0)
    if metric.kind == "sets":
        return [set(own) for own in rng.integers(rows, size=(rows, _MEMBERS)).tolist()]
    vectors = rng.standard_normal((rows, _DIM), np.float32)
    return vectors > 0 if metric.kind == "bits" else vectors


def _read(index: Any, queries: Any) -> None:
    r = float(index.search(queries, 1, recall=1).distances.min())
    for terms in ({}, {"guarantee": True}, {"only": [0, 1]}):
        index.search(queries, 1, **terms)
        index.within(queries, r, **terms)
        index.near(queries, r, **terms)
    list(index.pairs(r))
    list(index.neighbours(1, recall=1, threads=1))  # a batch that is large enough for a sieve
    index.get([0])
    index.select(only=[0]).ids()
    index.verify()


def _shingle_and_join(view: View) -> None:
    for words in (False, True):
        hash_shingles(["a text"], words, 2)
    request = Request(ALL, view.everything, 1.0, limit=0.0)
    join = Join(view, request, Budget(LEAST_MEMORY), Progress(), view.snapshot.folder)
    RareMembers(join).any_later(np.arange(1), view.everything)


def _join_buckets(view: View) -> None:
    request = Request(NEAREST, view.everything, 0.5)
    join = Join(view, request, Budget(LEAST_MEMORY), Progress(), view.snapshot.folder)
    (own := bucket_join.BucketJoin(join)).recode()
    own.nearest(np.arange(1))


def _join_links(view: View) -> None:
    request = Request(ALL, view.everything, 0.5, limit=0.0)
    join = Join(view, request, Budget(LEAST_MEMORY), Progress(), view.snapshot.folder)
    rows = np.arange(1)
    list(join.later(rows, view.take(rows), Links(join, Bands(1)).plan(join.probing)))


def _rebalance(view: View) -> None:
    family = view.family
    assert family is not None
    next(buckets.records(view, family.codec.unpacked, view.tables, 0, view.manifest.tables[0]))
    family.load_rebalancing_kernels(view.take(np.arange(1)))


def _change(index: Any, points: Any, calibrates: bool) -> None:
    index.add(points[: len(points) * 2 // 3])  # enough to merge segments and to recalibrate
    index.upsert(points[:1], [0], delete=[1])
    if calibrates:
        index.calibrate(points[:_BATCH])
    index.compact()
