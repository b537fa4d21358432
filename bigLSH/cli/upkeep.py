"""`info`, `verify` and `backup`."""

from argparse import Namespace

import bigLSH
from bigLSH.cli import cluster, console
from bigLSH.cli.describe import describe


def info(args: Namespace) -> None:
    with cluster.opened(args) as index:
        describe(index.info(), args.json)


def verify(args: Namespace) -> None:
    with bigLSH.open(args.index) as index:
        console.emit_json({"intact": True, **index.verify()})


def backup(args: Namespace) -> None:
    with bigLSH.open(args.index) as index:
        index.backup(args.target)
    console.say(f"copied {args.index} to {args.target}", args.quiet)
