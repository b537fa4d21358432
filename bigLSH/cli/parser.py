"""The commands and their arguments. Each names the function that runs it, to be imported later."""

import re
from argparse import SUPPRESS, ArgumentParser
from typing import Any, NoReturn

from bigLSH import __version__
from bigLSH.cli import flags
from bigLSH.cli.flags import Flag, declare

_SOURCE = "a file, a folder or glob of shards, a URL of one, or - for standard input"
_ID_FILE = "a .npy file, or text with one id a line"
_K = {"k": Flag("K", "how many neighbours (default: 10)", flags.count)}
_NEAR_C = {"c": Flag("C", "accept a row up to C times R away (default: the index's)", float)}


class _Parser(ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        # Left alone, argparse takes the value in `-r -1e-3` for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"biglsh: {' '.join(message.splitlines())} (see {self.prog} --help)\n")


def make_parser() -> ArgumentParser:
    parser = _Parser(
        prog="biglsh",
        description="Nearest neighbours for datasets larger than RAM.",
        epilog="Try `biglsh demo`. Each command has its own --help.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"biglsh {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_building, _querying, _joining, _changing, _fields, _inspecting, _filtering):
        add(commands)
    return parser


def _command(commands: Any, name: str, run: str, summary: str, index: bool = True) -> Any:
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
    parser.set_defaults(run=run)
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    if index:
        parser.add_argument("index", metavar="INDEX", help="the index's folder")
    return parser


def _source(parser: ArgumentParser, ids: bool = True) -> None:
    parser.add_argument("source", metavar="SOURCE", nargs="+", help=_SOURCE)
    if ids:
        parser.add_argument("--ids", metavar="FILE", help=f"the rows' ids: {_ID_FILE}")


def _output(parser: ArgumentParser, what: str = "write here, not to standard output") -> None:
    text = f"{what}: .jsonl, .csv, .npz or .parquet"
    parser.add_argument("-o", "--output", metavar="FILE", help=text)


def _json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _scheduler(parser: ArgumentParser) -> None:
    text = "a Dask scheduler, whose workers hold the index in shards"
    parser.add_argument("--scheduler", metavar="ADDRESS", help=text)


def _building(commands: Any) -> None:
    parser = _command(commands, "build", "build.build", "build an index", index=False)
    _source(parser)
    parser.add_argument("index", metavar="INDEX", help="the folder to make")
    parser.add_argument("--overwrite", action="store_true", help="replace an index that is there")
    parser.add_argument("--dry-run", action="store_true", help="only show the plan and its cost")
    _json(parser)
    _scheduler(parser)
    parser.add_argument("--shards", metavar="N", type=flags.count, help="with --scheduler")
    declare(parser, "the index", flags.SETTINGS)
    declare(parser, "reading the source", flags.READING | flags.STORED_FIELDS)
    declare(parser, "resources", flags.JOB)


def _querying(commands: Any) -> None:
    search_c = {"c": Flag("C", "accept neighbours up to C times too far (default: 1)", float)}
    for name, summary, own in (
        ("search", "find each query's k nearest rows", _K | search_c),
        ("near", "find one row within c * r, if a row lies within r", flags.RADIUS | _NEAR_C),
        ("within", "find every row within r of each query", flags.RADIUS),
    ):
        parser = _command(commands, name, f"query.{name}", summary)
        parser.add_argument("queries", metavar="QUERIES", nargs="+", help=_SOURCE)
        _output(parser)
        _scheduler(parser)
        if name == "near":
            text = "go on after 3L far candidates"
            parser.add_argument(
                "--no-give-up", dest="give_up", action="store_false", default=SUPPRESS, help=text
            )
        declare(parser, "the question", own | flags.TERMS)
        declare(parser, "reading the queries", flags.QUERY_READING)
        declare(parser, "resources", flags.QUERY_JOB)


def _joining(commands: Any) -> None:
    parser = _command(commands, "pairs", "joining.pairs", "list each pair of rows within r, once")
    _output(parser)
    _scheduler(parser)
    declare(parser, "the question", flags.RADIUS | flags.RECALL | flags.FILTERS)
    declare(parser, "resources", flags.JOIN_JOB)

    summary = "list each pair within r between a source, or another index, and the index"
    parser = _command(commands, "join", "joining.join", summary)
    _source(parser)
    _output(parser)
    _scheduler(parser)
    declare(parser, "the question", flags.RADIUS | flags.RECALL | flags.FILTERS)
    declare(parser, "reading the source", flags.ADDED_READING)
    declare(parser, "resources", flags.JOIN_JOB)

    parser = _command(commands, "neighbours", "joining.neighbours", "list every row's k nearest")
    _output(parser)
    _scheduler(parser)
    declare(parser, "the question", _K | flags.RECALL | flags.FILTERS)
    declare(parser, "resources", flags.JOIN_JOB)

    summary = "group the near-duplicates in a source, and say which rows to keep"
    parser = _command(commands, "dedup", "dedup.dedup", summary, index=False)
    _source(parser)
    _output(parser)
    text = "write the kept records here, in the source's format; a folder for shards"
    parser.add_argument("--kept", metavar="FILE", help=f"{text}. Groups then need -o")
    text = "also drop the rows within R of one in this index"
    parser.add_argument("--against", metavar="INDEX", help=text)
    own = {
        "metric": Flag("NAME", "default: jaccard for text, and euclidean for vectors"),
        "radius": Flag("R", "rows this far apart, or nearer, are duplicates", float),
        "recall": Flag("P", "the chance to find a duplicate; 1 is exact (default: 0.95)", float),
    }
    declare(parser, "the question", flags.SETTINGS | own, required=["radius"])
    declare(parser, "reading the source", flags.READING)
    declare(parser, "resources", flags.JOB)


def _changing(commands: Any) -> None:
    for name, summary in (
        ("add", "add rows, in one commit"),
        ("upsert", "add rows in place of any with their ids, in one commit"),
    ):
        parser = _command(commands, name, f"change.{name}", summary)
        _source(parser)
        parser.add_argument("--lossy", action="store_true", help="round to the index's type")
        if name == "upsert":
            parser.add_argument("--delete", metavar="FILE", help="ids to remove in the same commit")
        else:
            text = "leave out rows within R of a stored row, or of an earlier new one"
            parser.add_argument(
                "--unless-within", metavar="R", type=float, default=SUPPRESS, help=text
            )
        _output(parser, "write the new rows' ids")
        _scheduler(parser)
        declare(parser, "reading the source", flags.ADDED_READING | flags.STORED_FIELDS)
        declare(parser, "resources", flags.JOB)
    where = {"where": flags.FILTERS["where"]}
    for run, summary, own in (
        ("change.delete", "remove rows by id or by condition, in one commit", where),
        ("change.get", "print stored points by id", {}),
        ("fields.read", "print stored fields by id, by default all", flags.ASKED_FIELDS),
    ):
        name = run.partition(".")[2]
        parser = _command(commands, name, run, summary)
        parser.add_argument("named", metavar="ID", nargs="*", default=[], help="an id")
        parser.add_argument("--ids", metavar="FILE", help=f"more ids: {_ID_FILE}")
        if name != "delete":
            _output(parser)
        _scheduler(parser)
        declare(parser, "the rows", own)
        means = flags.JOB if name == "delete" else flags.QUERY_JOB
        declare(parser, "resources", means | {"encoding": flags.READING["encoding"]})
    summary = "reclaim space, plan afresh and mend damaged tables"
    parser = _command(commands, "compact", "change.compact", summary)
    _scheduler(parser)
    declare(parser, "resources", flags.JOB)

    summary = "have real queries join the trials that the recall is measured on"
    parser = _command(commands, "calibrate", "change.calibrate", summary)
    parser.add_argument("queries", metavar="QUERIES", nargs="+", help=_SOURCE)
    declare(parser, "reading the queries", flags.QUERY_READING)
    declare(parser, "resources", flags.JOB)


def _fields(commands: Any) -> None:
    parser = _command(commands, "select", "fields.select", "list the rows that pass a filter")
    _output(parser)
    _scheduler(parser)
    declare(parser, "the rows", flags.FILTERS | flags.ASKED_FIELDS)
    declare(parser, "resources", flags.QUERY_JOB)

    summary = "set some fields of stored rows, in one commit"
    parser = _command(commands, "update", "fields.update", summary)
    text = "ids and their new fields: .parquet, .arrow, .csv, .tsv or .jsonl"
    parser.add_argument("table", metavar="TABLE", help=text)
    parser.add_argument("--id-column", metavar="NAME", default="id", help="default: id")
    parser.add_argument("--ids", metavar="FILE", help=f"the ids, if TABLE has none: {_ID_FILE}")
    parser.add_argument("--lossy", action="store_true", help="round to a field's float32")
    declare(parser, "resources", flags.JOB)


def _inspecting(commands: Any) -> None:
    _command(commands, "verify", "upkeep.verify", "check every stored byte against its checksum")
    parser = _command(commands, "backup", "upkeep.backup", "copy one commit, beside any writer")
    parser.add_argument("target", metavar="COPY", help="the folder to make")

    summary = "put a backup in place of an index, in one commit that open readers follow"
    parser = _command(commands, "restore", "upkeep.restore", summary, index=False)
    parser.add_argument("backup", metavar="BACKUP", help="the backup's folder, which is only read")
    parser.add_argument("index", metavar="INDEX", help="the index to replace")
    declare(parser, "resources", {"lock_timeout": flags.JOB["lock_timeout"]})

    summary = "compile all that an index can need, and change nothing in it"
    scratch = {"scratch": Flag("DIR", "for a small index (default: the temporary folder)")}
    declare(_command(commands, "warmup", "upkeep.warmup", summary), "resources", scratch)

    parser = _command(commands, "info", "upkeep.info", "describe an index")
    _json(parser)
    _scheduler(parser)

    summary = "measure recall and speed against an exact scan"
    parser = _command(commands, "eval", "evaluate.evaluate", summary)
    text = "default: stored rows, each left out of its own answer, and harder queries"
    parser.add_argument("queries", metavar="QUERIES", nargs="*", default=[], help=text)
    parser.add_argument("--plot", metavar="FILE", help="draw a report: .png, .svg or .pdf")
    _json(parser)
    own = {
        "recall": Flag("P", "default: 0.8, 0.9, 0.95, 0.99 and the index's", float),
        "radius": Flag("R", "measure near at this distance too (default: the index's)", float),
        "sample": Flag("N", "how many queries to draw (default: 500)", flags.count),
        "seed": Flag("N", "chooses the sample (default: 0)", int),
    }
    declare(parser, "the question", _K | flags.RECALL | own | _NEAR_C)
    declare(parser, "reading the queries", flags.QUERY_READING)
    declare(parser, "resources", flags.QUERY_JOB)

    summary = "build and measure an index of made-up data"
    parser = _command(commands, "demo", "demo.demo", summary, index=False)
    parser.add_argument("--rows", metavar="N", type=flags.count, default=100_000, help="its size")


def _filtering(commands: Any) -> None:
    summary = "a small file that says whether any row may lie near a query"
    actions = commands.add_parser("filter", help=summary).add_subparsers(
        title="actions", metavar="ACTION", required=True
    )
    parser = _command(actions, "build", "near_filter.build", "build a filter", index=False)
    _source(parser, ids=False)
    parser.add_argument("file", metavar="FILE", help="the file to make")
    parser.add_argument("--overwrite", action="store_true", help="replace a filter that is there")
    declare(parser, "the filter", flags.NEAR_FILTER, required=["radius"])
    declare(parser, "reading the source", flags.READING)
    declare(parser, "resources", flags.QUERY_JOB)

    summary = "say whether a row may lie near each query"
    parser = _command(actions, "query", "near_filter.query", summary, index=False)
    parser.add_argument("file", metavar="FILE", help="the filter")
    parser.add_argument("queries", metavar="QUERIES", nargs="+", help=_SOURCE)
    _output(parser)
    declare(parser, "reading the queries", flags.QUERY_READING)

    parser = _command(actions, "info", "near_filter.info", "describe a filter", index=False)
    parser.add_argument("file", metavar="FILE", help="the filter")
    _json(parser)
