"""Other libraries. Each is imported only if it is asked for."""

from argparse import Namespace
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the command line reads the names before NumPy may be imported
    from bench.sweep import Variant

IVF_IN_RAM = ("rabitq", "scann", "faiss-fast-scan")
IN_RAM = (*IVF_IN_RAM, "symqg")
ON_DISK = ("diskann", "faiss-mapped", "lance")


def chosen(args: Namespace) -> dict[str, list["Variant"]]:
    """Each peer's variants. Under dot only ScaNN is usual: the others reach no useful recall."""
    usual = ("scann",) if args.data.metric == "dot" else IN_RAM
    names = usual if args.peers is None else args.peers
    return {n: import_module(f"bench.peers.{n.replace('-', '_')}").variants(args) for n in names}


def temperatures(name: str) -> tuple[bool, ...]:
    """Whether each run of a peer is cold. DiskANN is never warm, and LanceDB has its own cache."""
    return {"diskann": (True,), "faiss-mapped": (False, True)}.get(name, (False,))
