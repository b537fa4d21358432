"""SymphonyQG, a graph in RAM that keeps the RaBitQ codes of a row's neighbours beside it."""

from argparse import Namespace
from functools import partial

from rabitqlib import SymqgIndex

from bench.peers import rabitq
from bench.sweep import K, Variant, efforts

DESIGNS = [(32, 32), (64, 32), (32, 8)]  # degree, and bits a coordinate


def variants(args: Namespace) -> list[Variant]:
    data, found = args.data, []
    metric = "ip" if data.metric == "dot" else "l2"
    for degree, bits in DESIGNS:
        name = f"SymphonyQG, max_degree={degree}, nbits={bits}"
        empty = partial(SymqgIndex, data.dim, max_degree=degree, nbits=bits, metric=metric, seed=0)
        index = rabitq.stored(args, name, SymqgIndex, empty)
        found.append(Variant(name, "ef", efforts(K), index, *rabitq.searches(data)))
    return found
