"""An index's life as a list of commits, with the recall matrix measured along the way."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

import bigLSH
from bench import indexes
from bench.corpus import Corpus, Subset
from bench.matrix import Matrix
from bench.report import Row

NO_IDS = np.zeros(0, np.int64)


@dataclass
class Step:
    """The first step is the build. Ids are places in one corpus of all rows ever stored."""

    name: str
    kinds: dict[str, np.ndarray]  # the queries to ask afterwards
    add: np.ndarray = field(default_factory=NO_IDS.copy)
    delete: np.ndarray = field(default_factory=NO_IDS.copy)


def topic_of(corpus: Corpus, share: float, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The places of the rows around one spot of the data, and the others; each in random order."""
    rng, count = np.random.default_rng(seed), round(share * corpus.rows)
    order = rng.integers(corpus.rows, size=1)
    for _ in range(3):
        middle = corpus.take(np.sort(order[:count])).mean(axis=0, dtype=np.float32)
        gaps = [np.square(block - middle).sum(axis=1) for block in corpus.blocks()]
        order = np.argsort(np.concatenate(gaps), kind="stable")
    return rng.permutation(order[:count]), rng.permutation(order[count:])


def replay(args: Namespace, corpus: Corpus, steps: Sequence[Step], seed: int = 0) -> Iterator[Row]:
    """Joins are slow, so only the last step is asked for one."""
    first, live = steps[0], np.zeros(corpus.rows, bool)
    options = {"metric": corpus.metric, "guarantee": args.guarantee, "progress": False}
    with indexes.scratch(args.work) as folder:
        path = folder / "index"
        bigLSH.build(corpus.take(first.add), path, ids=first.add, seed=seed, **options).close()
        with bigLSH.open(path, "r+") as index:
            for step in steps:
                if step is not first and len(step.add):
                    index.add(corpus.take(step.add), step.add)
                if len(step.delete):
                    index.delete(step.delete)
                live[step.add], live[step.delete] = True, False
                matrix = Matrix(index, Subset(corpus, live), args.questions)
                rows = [
                    *matrix.rows(step.kinds),
                    *(matrix.pairs_rows() if step is steps[-1] else ()),
                ]
                yield from ({"after": step.name} | row for row in rows)
