"""`info`, `verify`, `warmup`, `backup` and `restore`."""

from argparse import Namespace

import bigLSH
from bigLSH.cli import cluster, console, flags
from bigLSH.cli.describe import describe


def info(args: Namespace) -> None:
    with cluster.opened(args) as index:
        describe(index.info(), args.json)


def verify(args: Namespace) -> None:
    with bigLSH.open(args.index) as index:
        console.emit_json({"intact": True, **index.verify()})


def warmup(args: Namespace) -> None:
    with bigLSH.open(args.index, "r+", **flags.given(args, ["scratch"])) as index:
        index.warmup()
    console.say(f"nothing is left to compile for {args.index}", args.quiet)


def backup(args: Namespace) -> None:
    with bigLSH.open(args.index) as index:
        index.backup(args.target)
    console.say(f"copied {args.index} to {args.target}", args.quiet)


def restore(args: Namespace) -> None:
    bigLSH.restore(args.backup, args.index, **flags.given(args, ["lock_timeout"]))
    console.say(f"restored {args.index} from {args.backup}", args.quiet)
