"""`search`, `near` and `within`."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from bigLSH.cli import cluster, console, flags, incoming, output
from bigLSH.cli.field_columns import FieldColumns
from bigLSH.cli.records import Lists, Records
from bigLSH.errors import InvalidInput
from bigLSH.resources import DEFAULT_MEMORY, parse_size
from bigLSH.results import PROMISES, Answers
from bigLSH.sets import starts_of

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
        names, chosen = incoming.asked_fields(args, info), incoming.filters(args, info)
        if chosen:
            chosen = {"only": index.select(**chosen)}
        ask = partial(getattr(index, question), fields=names or None, **terms, **chosen)
        k = min(terms["k"], info["rows"]) if question == "search" else None
        lists = incoming.id_lists(args, info) if "exclude_each" in args else None
        empty = _none(info, None if lists else k, names)
        with (
            output.writing(args.output, output.inputs_of(args, queries.files), empty) as write,
            console.counting(question, queries.rows, "queries", is_quiet(args)) as advance,
        ):
            room = values_a_batch(args) // incoming.values_a_row(info, names)
            size = None if question == "within" else max(1, room // ((k or 1) + 4))
            for answers in _batches(args, ask, queries, lists, room, size):
                write(answers)
                advance(len(answers["query"]))
        if not queries.count:
            console.say(f"biglsh: there is no query in {args.queries[0]}")


def _batches(
    args: Namespace,
    ask: Callable[..., Any],
    queries: incoming.Queries,
    lists: Iterator[np.ndarray] | None,
    room: int,
    fixed: int | None,
) -> Iterator[Records]:
    """Without a `fixed` number of queries, each batch is sized by the answers before it."""
    size, warm = fixed or _FIRST_WITHIN, "timeout" not in args
    for labels, points in queries:
        start, numbers = 0, labels["query"]
        while start < len(numbers):
            # The library's timeout spans a call, and would be spent on loading the kernels.
            part = slice(start, start + (1 if "timeout" in args else size))
            each = lists and list(islice(lists, len(numbers[part])))
            if lists and len(each or ()) < len(numbers[part]):
                raise _unmatched(args, "fewer")
            if not warm:
                warm = ask(points[part]) is not None
            own = {name: column[part] for name, column in labels.items()}
            answers = _records(own, ask(points[part], exclude_each=each), bool(lists))
            yield answers
            start = part.stop
            if fixed is None:
                hits = len(Lists.of(answers["ids"]).values) // len(answers["ids"]) + 1
                size = max(1, min(2 * size, _MOST_WITHIN, room // hits))
    if lists and next(lists, None) is not None:
        raise _unmatched(args, "more")


def _unmatched(args: Namespace, how: str) -> InvalidInput:
    return InvalidInput(
        f"{args.exclude_each} has {how} lists than there are queries; give one for each"
    )


def _records(labels: Records, found: Any, is_ragged: bool) -> Records:
    """A `search` is ragged if each query has its own exclusions."""
    is_list = isinstance(found, list)
    flat = Answers.of_each(found) if is_list else Answers.of_batch(found)
    offsets = starts_of(flat.counts)
    records = dict(labels)
    for name in ("ids", "distances"):
        as_lists = is_list or is_ragged
        records[name] = Lists(getattr(flat, name), offsets) if as_lists else getattr(found, name)
    records["promise"] = np.array(PROMISES, object)[flat.strengths]
    if flat.fields is not None:
        records["fields"] = FieldColumns(flat.fields, offsets)
    return records


def _none(info: dict[str, Any], k: int | None, names: list[str]) -> Records:
    def lists(values: np.ndarray) -> Any:
        return Lists(values, np.zeros(1, np.int64)) if k is None else values.reshape(0, k)

    return {
        "query": np.zeros(0, np.int64),
        "ids": lists(incoming.no_ids(info)),
        "distances": lists(np.zeros(0)),
        "promise": np.zeros(0, object),
        **({"fields": FieldColumns.empty(names, info["fields"])} if names else {}),
    }


def in_pieces(args: Namespace, columns: dict[str, np.ndarray]) -> Iterator[Records]:
    step, rows = values_a_batch(args) // len(columns), len(next(iter(columns.values())))
    for start in range(0, rows, step):
        yield {name: column[start : start + step] for name, column in columns.items()}
