"""`--against`: the rows of a source that lie near those of an existing index."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np

import bigLSH
from bigLSH.cli import flags
from bigLSH.errors import InvalidInput
from bigLSH.inputs import Block, Source, unpacked
from bigLSH.inputs.queries import check_dimension
from bigLSH.options import query_reading
from bigLSH.results import Answers

_QUERY_VALUES, _MOST_QUERIES = 1 << 19, 1024


class Held(NamedTuple):
    """Which rows of a block the index holds; and for those, the id and distance of its row."""

    mask: np.ndarray
    ids: np.ndarray
    distances: np.ndarray


class Against:
    def __init__(self, index: "bigLSH.Index", args: Namespace) -> None:
        self._index, self._radius, self.info = index, args.radius, index.info()
        self._terms = {"recall": self.info["recall"]} | flags.given(args, flags.RECALL)

    def settings(self, given: dict[str, Any]) -> dict[str, Any]:
        """One distance must serve for both collections, so the index's is taken."""
        info, own = self.info, {"packed": True} if self.info["packed"] else {}
        for name in ("metric", "shingle", "normalize"):
            if name in given and str(given[name]) != str(info.get(name)):
                raise InvalidInput(
                    f"{self._index.path} has {name}={info.get(name)!r}, which --against takes "
                    f"for both; leave out --{name}, or build that index again with it"
                )
            own |= {name: info[name]} if info.get(name) else {}
        return own

    def held(self, source: Source, block: Block) -> Held:
        check_dimension(source, dim := self.info["dim"])
        reading = query_reading(self.info)
        found: Any = []
        step = max(1, min(_MOST_QUERIES, _QUERY_VALUES // (dim or 1)))
        for start in range(0, len(block), step):
            points = unpacked(block.points[start : start + step], reading, dim)
            found += self._index.near(points, self._radius, 1, give_up=False, **self._terms)
        answers = Answers.of_each(found)
        return Held(answers.counts > 0, answers.ids, answers.distances)
