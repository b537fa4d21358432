"""`filter build`, `filter query` and `filter info`."""

import os
from argparse import Namespace

import numpy as np

import bigLSH
from bigLSH.cli import console, flags, incoming, output
from bigLSH.cli.describe import describe
from bigLSH.cli.query import is_quiet
from bigLSH.cli.records import Records
from bigLSH.errors import AlreadyExists
from bigLSH.resources import format_size


def build(args: Namespace) -> None:
    output.refuse_inputs(args.file, incoming.files_of(args))
    if os.path.exists(args.file) and not args.overwrite:
        raise AlreadyExists(f"{args.file} exists; choose another name, or give --overwrite")
    given = flags.for_building(args, flags.NEAR_FILTER)
    built = bigLSH.NearFilter.build(incoming.as_paths(args.source), **given)
    built.save(args.file, overwrite=args.overwrite)
    made = built.info()
    if made["skipped"]:
        console.say(f"the filter leaves out {made['skipped']:,} bad rows")
    console.say(
        f"built {args.file}: {made['rows']:,} rows in {format_size(made['bytes'])}", args.quiet
    )


def query(args: Namespace) -> None:
    loaded = bigLSH.NearFilter.load(args.file)
    queries = incoming.Queries(args, loaded.info())
    empty: Records = {"query": np.zeros(0, np.int64), "maybe_near": np.zeros(0, bool)}
    with (
        output.writing(args.output, output.inputs_of(args, queries.files), empty) as write,
        console.counting("filter", queries.rows, "queries", is_quiet(args)) as advance,
    ):
        for labels, points in queries:
            write(labels | {"maybe_near": loaded.maybe_near(points)})
            advance(len(points))


def info(args: Namespace) -> None:
    describe(bigLSH.NearFilter.load(args.file).info(), args.json)
