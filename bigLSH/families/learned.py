"""Data-dependent hashing: a point's key is its nearest k-means centre."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bigLSH.families import calibration, training
from bigLSH.families.base import (
    Arrays,
    Family,
    Hashed,
    Neighbours,
    Plan,
    Sample,
    SortedBlocks,
    Stored,
)
from bigLSH.families.packed import PAGE_HEADER
from bigLSH.families.space import fit_embedding
from bigLSH.kernels.bucket_codes import FIGURE_WORDS, encode_residuals, pack_blocks
from bigLSH.kernels.lanes import LANES
from bigLSH.kernels.learned import LearnedProber, home_groups, new_tour
from bigLSH.kernels.linear import padded
from bigLSH.kernels.postings import ROW_MASK
from bigLSH.kernels.routing import Centres, new_route
from bigLSH.kernels.rows import Rows
from bigLSH.lazy import lazy
from bigLSH.sets import Points
from bigLSH.settings import Settings

_BUCKET_BYTES = 20_000  # five pages: smaller buckets lose more to rounding than they save
_RECORD_BYTES = 128 << 10


def _posting_bytes(dim: int) -> int:
    return 4 * (1 + FIGURE_WORDS) + padded(dim) // 2


class Learned(Family):
    name = "learned"
    metrics = ("euclidean", "cosine")
    promise = "measured"
    least_rows = 1024
    repeats_rows = False

    @classmethod
    def make_plan(cls, sample: Sample, settings: Settings) -> Plan:
        # Buckets grow slowly with the rows, or routing would come to cost more than scanning.
        size = max(64, _BUCKET_BYTES / _posting_bytes(sample.dim or 0))
        size = min(size * max(1, sample.rows / 1e6) ** 0.25, max(32, math.sqrt(sample.rows)))
        return {"n_tables": 1, "hashes_per_table": 1, "centres": math.ceil(sample.rows / size)}

    @property
    def highest_recall(self) -> float:
        return calibration.HIGHEST_RECALL

    @lazy
    def _space(self) -> training.Space:
        return training.Space(self.arrays, self.metric.name)

    @lazy
    def _centres(self) -> Centres:
        return Centres(*(self.arrays[name] for name in Centres._fields))

    def fit(self, sample: Sample, stored: Stored, rng: np.random.Generator, threads: int) -> Arrays:
        arrays = fit_embedding(sample.points, self.metric.name)
        arrays |= training.draw_rotation(padded(self.dim), rng)
        space = training.Space(arrays, self.metric.name)
        return arrays | training.train(stored, space, self.plan["centres"], rng, threads)._asdict()

    def hash(self, points: Points) -> Hashed:
        vectors = self._space.place(points)
        buckets = training.buckets_of(self._centres, vectors)
        payloads = np.empty((len(vectors), self.payload_words), np.uint32)
        scratch = np.empty_like(vectors[0]), np.empty(vectors.shape[1], np.uint8)
        encode_residuals(self._centres, vectors, buckets, *scratch, payloads)
        return Hashed(buckets[None], payloads, np.zeros((len(vectors), 0), np.uint8))

    def records(self, blocks: SortedBlocks, rows: range, page: int) -> Iterator[tuple[int, Any]]:
        """A bucket's last record is filed under its highest possible posting."""
        most = LANES * max(1, (_RECORD_BYTES - PAGE_HEADER) // (LANES * _posting_bytes(self.dim)))
        postings, payloads = np.zeros(0, np.int64), np.zeros((0, self.payload_words), np.uint32)
        for more_postings, more_payloads in blocks:
            postings = np.concatenate([postings, more_postings])
            payloads = np.concatenate([payloads, more_payloads])
            start = 0
            for end in (*(np.flatnonzero(np.diff(postings >> 32)) + 1).tolist(), len(postings)):
                while end - start > most:
                    part, start = slice(start, start + most), start + most
                    yield int(postings[start - 1]), _record(postings[part], payloads[part])
                if end < len(postings):
                    part, start = slice(start, end), end
                    yield int(postings[end - 1]) | ROW_MASK, _record(postings[part], payloads[part])
            postings, payloads = postings[start:], payloads[start:]
        if len(postings):
            yield int(postings[-1]) | ROW_MASK, _record(postings, payloads)

    def prober(self, codes: np.ndarray) -> LearnedProber:
        space, centres = self._space, self._centres
        scratch = new_route(centres), new_tour(centres)
        return LearnedProber(space.embedding, space.rotation, centres, *scratch)

    def batch_order(self, queries: Rows, count: int) -> np.ndarray:
        space, centres, groups = self._space, self._centres, np.empty(count, np.int64)
        vector, scratch = np.empty((2, space.dim), np.float32)
        route = new_route(centres)
        home_groups(
            space.embedding, space.rotation, centres, queries, vector, scratch, route, groups
        )
        return np.argsort(groups, kind="stable")

    def build_seconds(self, rows: int, row_bytes: float) -> float:
        routing = padded(self.dim) * math.sqrt(self.plan["centres"]) * 5e-10
        return rows * (routing + 2e-6) + 2e-8 * padded(self.dim) * min(rows, 1e6)

    def calibrate(self, stored: Stored, find: Neighbours, trained_rows: int) -> Arrays:
        rng = np.random.default_rng([self.settings.seed, 3])
        trial = calibration.Trial(stored, find, self._space, self._centres, self.metric, rng)
        return calibration.calibrate(trial, trained_rows)

    def rule(self, recall: float, rank: float) -> np.ndarray:
        return calibration.rule(self.arrays, recall, rank)

    def table_bytes(self, rows: int) -> int:
        posting = _posting_bytes(self.dim)
        return rows * posting + self.plan["centres"] * (LANES // 2 * posting + 2048)

    @property
    def numbered_keys(self) -> int:
        return len(self._centres.steps)

    @property
    def payload_words(self) -> int:
        return _posting_bytes(self.dim) // 4 - 1

    @property
    def model_bytes(self) -> int:
        centres = self.plan["centres"]
        return int(padded(self.dim) * (2 * centres + 24 * math.sqrt(centres))) + 20_000

    @property
    def hashing_bytes(self) -> int:
        return 5 * padded(self.dim)

    @property
    def costs(self) -> tuple[float, float]:
        return 400.0, _posting_bytes(self.dim) / 40


def _record(postings: np.ndarray, payloads: np.ndarray) -> bytes:
    blocks = np.empty((-(-len(postings) // LANES), 1 + payloads.shape[1], LANES), np.uint32)
    pack_blocks(postings, payloads, blocks)
    return blocks.tobytes()
