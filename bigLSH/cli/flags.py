"""The library's keywords as flags, declared without importing the library.

A flag that is not given is not passed on, so the defaults are the library's own.
"""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from bigLSH.errors import InvalidInput
from bigLSH.memory import LEAST_FOR_PROCESS
from bigLSH.resources import MB, parse_size


class Flag(NamedTuple):
    value: str | None  # its name in the help; None makes a switch
    help: str
    parse: Callable[[str], Any] = str  # bool gives a switch a --no- form


def memory(text: str) -> int:
    try:
        size = parse_size(text)
    except InvalidInput:
        raise ArgumentTypeError(f"{text!r} is not a size; write it like 512MB or 2GB") from None
    if size < LEAST_FOR_PROCESS:
        raise ArgumentTypeError(
            f"{text} is too little: it caps the whole process, and Python with numba's compiler "
            f"needs about {LEAST_FOR_PROCESS // MB}MB; give that or more"
        )
    return size


def shingle(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


SETTINGS = {
    "metric": Flag("NAME", "euclidean (default), cosine, dot, manhattan, hamming or jaccard"),
    "recall": Flag("P", "what queries aim for unless they say otherwise (default: 0.95)", float),
    "guarantee": Flag(None, "prove the recall of every query, unless it says otherwise"),
    "radius": Flag("R", "plan for near, within and pairs at this distance", float),
    "c": Flag("C", "near may answer with a row up to C times R away (default: 2)", float),
    "plan": Flag("NAME", "sample (default), or theorem for the theorem's k and L"),
    "family": Flag("NAME", "the hash family, in place of the metric's default"),
    "n_tables": Flag("L", "the number of hash tables", int),
    "hashes_per_table": Flag("K", "the hashes in a table's key", int),
    "width": Flag("W", "the width of a projection's cells, in the data's units", float),
    "reduce": Flag("EPS", "hash very wide points in fewer dimensions, at this distortion", float),
    "seed": Flag("N", "one seed gives one result (default: 0)", int),
    "chunk_rows": Flag("N", "the rows in a chunk of the stored points", int),
}
READING = {
    "column": Flag(
        "NAME", "the column or array of points; also a,b,c or first:last or x* or a.b.0"
    ),
    "id_column": Flag("NAME", "the column or array of ids; none for row numbers"),
    "format": Flag("NAME", "the input's format (npy, csv, ...), where its name does not tell"),
    "packed": Flag(None, "Hamming rows are bytes, 64-bit integers or hexadecimal"),
    "shingle": Flag("N", "make sets from text: 5 (characters) or words:3", shingle),
    "normalize": Flag(None, "compare texts whatever their case, spacing and Unicode form"),
    "skip_bad_rows": Flag(None, "count and leave out rows that cannot be used"),
    "dtype": Flag("TYPE", "round vectors to float16, float32, float64, int8 or uint8"),
    "id_type": Flag("TYPE", "read ids as int or str, whatever they look like"),
    "header": Flag("yes|no", "whether a CSV's first row names the columns"),
    "delimiter": Flag("CHAR", "what separates a CSV's cells: a character, tab or space"),
    "decimal": Flag("MARK", "a CSV's decimal mark: . or ,"),
    "literal_quotes": Flag(None, "quotation marks in a CSV or TSV are ordinary text"),
    "encoding": Flag("NAME", "the encoding of text files (default: utf-8)"),
}
JOB = {
    "memory": Flag("SIZE", "the cap on the whole process, from 256MB (default: 1GB)", memory),
    "threads": Flag("N", "default: the cores that this process may use", count),
    "scratch": Flag("DIR", "where temporary files go (default: in or beside the index)"),
    "lock_timeout": Flag("SECONDS", "how long to wait for another writer (default: 30)", float),
}


def without(table: dict[str, Flag], *names: str) -> dict[str, Flag]:
    return {name: flag for name, flag in table.items() if name not in names}


ADDED_READING = without(READING, "shingle", "normalize")
QUERY_READING = without(ADDED_READING, "skip_bad_rows", "dtype")
JOIN_JOB = without(JOB, "lock_timeout")
QUERY_JOB = without(JOIN_JOB, "scratch")
RECALL = {
    "recall": Flag("P", "the recall to aim for; 1 is exact (default: the index's)", float),
    "guarantee": Flag(None, "prove the recall for each query (default: the index's choice)", bool),
}
RADIUS = {"radius": Flag("R", "the distance, inclusive (default: the index's radius)", float)}
FILTERS = {
    "where": Flag("SQL", "only rows whose fields pass, like \"year >= 2020 AND tenant = 'a'\""),
    "only": Flag("FILE", "only rows with the ids in this file"),
    "exclude": Flag("FILE", "no row with the ids in this file"),
}
STORED_FIELDS = {
    "fields": Flag("NAMES", "columns to store, as a,b or *; or a table with a row for each point")
}
ASKED_FIELDS = {"fields": Flag("NAMES", "stored fields to print, as a,b or *")}
TERMS = (RECALL | FILTERS | ASKED_FIELDS) | {
    "exclude_each": Flag("FILE", "JSON Lines, with a list of ids to leave out for each query"),
    "timeout": Flag("SECONDS", "the most for each query, which then says gave_up", float),
}
NEAR_FILTER = {
    "metric": Flag("NAME", "euclidean (default), cosine, manhattan, hamming or jaccard"),
    "radius": Flag("R", "say yes to a query within this distance of a row", float),
    "c": Flag("C", "say no to a query more than C times R from every row", float),
    "recall": Flag("P", "how often a near query gets yes, at least", float),
    "false_positives": Flag("P", "how often a far query may get yes (default: 0.01)", float),
    "seed": SETTINGS["seed"],
}
_OTHER_SPELLINGS = {"radius": ("-r", "--r"), "c": ("-c",), "k": ("-k",)}


def declare(
    parser: ArgumentParser, title: str, table: dict[str, Flag], required: Iterable[str] = ()
) -> None:
    group = parser.add_argument_group(title)
    for name, flag in table.items():
        spellings = f"--{name.replace('_', '-')}", *_OTHER_SPELLINGS.get(name, ())
        how: dict[str, Any] = {"metavar": flag.value, "type": flag.parse}
        if not flag.value:
            how = {"action": BooleanOptionalAction if flag.parse is bool else "store_true"}
        group.add_argument(
            *spellings,
            dest=name,
            default=SUPPRESS,
            required=name in required,
            help=flag.help,
            **how,
        )


def given(args: Namespace, *tables: Iterable[str]) -> dict[str, Any]:
    """The flags of these tables that were given, as keywords."""
    return {name: getattr(args, name) for table in tables for name in table if name in args}


def for_building(args: Namespace, settings: dict[str, Flag]) -> dict[str, Any]:
    """The keywords of a build, of an index or a filter."""
    implied = {"metric": "jaccard"} if "shingle" in args else {}
    return implied | given(args, settings, READING) | job(args)


def job(args: Namespace) -> dict[str, Any]:
    return given(args, JOB) | {"progress": not args.quiet}
