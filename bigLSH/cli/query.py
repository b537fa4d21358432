"""`search`, `near`, `within` and `pairs`."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import bigLSH
from bigLSH.cli import cluster, console, flags, incoming, output
from bigLSH.cli.records import Lists, Records
from bigLSH.resources import DEFAULT_MEMORY, parse_size
from bigLSH.sets import Points

_BYTES_A_VALUE = 4000  # of --memory, for each value in a batch; as text, a value takes hundreds
_MOST_VALUES = 1 << 18
_FIRST_WITHIN, _MOST_WITHIN = 16, 1024


def values_a_batch(args: Namespace) -> int:
    return min(_MOST_VALUES, parse_size(getattr(args, "memory", DEFAULT_MEMORY)) // _BYTES_A_VALUE)


def is_quiet(args: Namespace) -> bool:
    """A bar would garble answers on the same terminal."""
    return args.quiet or (output.to_stdout(args.output) and sys.stdout.isatty())


def search(args: Namespace) -> None:
    _answer(args, "search", k=getattr(args, "k", 10))


def near(args: Namespace) -> None:
    _answer(args, "near", r=getattr(args, "radius", None))


def within(args: Namespace) -> None:
    _answer(args, "within", r=getattr(args, "radius", None))


def _answer(args: Namespace, question: str, **terms: Any) -> None:
    terms |= flags.given(args, flags.RECALL, ["c", "give_up", "timeout", "threads"])
    with cluster.opened(args) as index:
        info = index.info()
        queries = incoming.Queries(args, info)
        for name, file in flags.given(args, ["only", "exclude"]).items():
            terms[name] = incoming.all_ids(args, info, file)
        ask = partial(getattr(index, question), **terms)
        k = min(terms["k"], info["rows"]) if question == "search" else None
        with (
            output.writing(
                args.output, output.inputs_of(args, queries.files), _none(info, k)
            ) as write,
            console.counting(question, queries.rows, "queries", is_quiet(args)) as advance,
        ):
            size = None if question == "within" else max(1, values_a_batch(args) // ((k or 1) + 4))
            for answers in _batches(args, ask, queries, size):
                write(answers)
                advance(len(answers["query"]))
        if not queries.count:
            console.say(f"biglsh: there is no query in {args.queries[0]}")


def _batches(
    args: Namespace, ask: Callable[[Points], Any], queries: incoming.Queries, fixed: int | None
) -> Iterator[Records]:
    """Without a `fixed` number of queries, each batch is sized by the answers before it."""
    size, warm = fixed or _FIRST_WITHIN, "timeout" not in args
    for numbers, points in queries:
        start = 0
        while start < len(numbers):
            # The library's timeout spans a call, and would be spent on loading the kernels.
            part = slice(start, start + (1 if "timeout" in args else size))
            if not warm:
                warm = ask(points[part]) is not None
            answers = _records(numbers[part], ask(points[part]))
            yield answers
            start = part.stop
            if fixed is None:
                each = len(Lists.of(answers["ids"]).values) // len(answers["ids"]) + 1
                size = max(1, min(2 * size, _MOST_WITHIN, values_a_batch(args) // each))


def _records(numbers: np.ndarray, found: Any) -> Records:
    if isinstance(found, list):
        ids = Lists.of([result.ids for result in found])
        distances = Lists.of([result.distances for result in found])
        promises = [result.promise for result in found]
    else:
        ids, distances, promises = found.ids, found.distances, found.promise
    promise = np.array(promises, object)
    return {"query": numbers, "ids": ids, "distances": distances, "promise": promise}


def _none(info: dict[str, Any], k: int | None) -> Records:
    def lists(values: np.ndarray) -> Any:
        return Lists(values, np.zeros(1, np.int64)) if k is None else values.reshape(0, k)

    return {
        "query": np.zeros(0, np.int64),
        "ids": lists(incoming.no_ids(info)),
        "distances": lists(np.zeros(0)),
        "promise": np.zeros(0, object),
    }


def pairs(args: Namespace) -> None:
    job: dict[str, Any] = flags.job(args) | {"progress": not is_quiet(args)}
    with bigLSH.open(args.index, **job) as index:
        ids = incoming.no_ids(index.info())
        empty: Records = {"a": ids, "b": ids, "distance": np.zeros(0)}
        with output.writing(args.output, output.inputs_of(args), empty) as write:
            for block in index.pairs(
                getattr(args, "radius", None), **flags.given(args, flags.RECALL)
            ):
                for records in in_pieces(args, dict(zip(empty, block, strict=True))):
                    write(records)


def in_pieces(args: Namespace, columns: dict[str, np.ndarray]) -> Iterator[Records]:
    step, rows = values_a_batch(args) // len(columns), len(next(iter(columns.values())))
    for start in range(0, rows, step):
        yield {name: column[start : start + step] for name, column in columns.items()}
