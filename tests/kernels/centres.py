"""Centres in the forms that kernels take, and where they lie in NumPy."""

import numpy as np

from bigLSH.codecs.residuals import Centres
from bigLSH.families.learned.model import level, level_arrays, rounded
from bigLSH.kernels.routing import Router

GROUP_WEIGHT = 0.7


def at_the_origin(dim, buckets=16):
    """Buckets in which a vector is its own residual."""
    zeros = np.zeros((buckets, dim), np.float32)
    return Centres(zeros[:1], np.zeros(1, np.int64), zeros.view(np.uint8), np.zeros(0, np.float32))


def random_level(rng, origins, sizes, bits, spread=1.0):
    """Also each centre's place, which is infinite for those that pad a panel, and its parent."""
    members = [spread * rng.standard_normal((size, origins.shape[1]), np.float32) for size in sizes]
    places = []
    for origin, own in zip(origins, members, strict=True):
        if bits < 32:
            codes, steps = rounded(own, bits)
            own = (codes - {4: 7.5, 8: 128.0}[bits]) * steps[:, None]
        own = origin.astype(float) + own
        places.append(np.pad(own, ((0, -len(own) % 16), (0, 0)), constant_values=np.inf))
    parents = np.repeat(np.arange(len(sizes)), [len(own) for own in places])
    made = level(level_arrays("own", members, bits), "own", origins)
    return made, np.concatenate(places), parents


def random_router(rng, count, dim, beam, bits, beam_gap=1e30):
    """Also the places of its groups and of its buckets, and each bucket's group."""
    groups, middles, _ = random_level(rng, np.zeros((1, dim), np.float32), [count], bits, 0.5)
    origins, sizes = middles[:count].astype(np.float32), rng.integers(1, 40, count)
    buckets, places, parents = random_level(rng, origins, sizes, bits, 0.5)
    to_groups, roundings, nearest = np.zeros((3, 2, len(middles)), np.float32)
    to_buckets, is_open = np.zeros((2, len(places)), np.float32), np.zeros(nearest.shape, np.uint8)
    scratch = to_groups, roundings, to_buckets, is_open, nearest, np.zeros(nearest.shape, "i8")
    router = Router(groups, buckets, beam, beam_gap, GROUP_WEIGHT, *scratch)
    return router, origins, places, parents
