"""A two-level set of centres, and routing through it in NumPy."""

import numpy as np

from bigLSH.kernels.lanes import LANES
from bigLSH.kernels.linear import as_panels
from bigLSH.kernels.routing import ABSENT, BEAM, GROUP_WEIGHT, Centres


def random_centres(rng, groups, dim):
    middles, sizes = rng.standard_normal((groups, dim), np.float32), rng.integers(1, 40, groups)
    panels = -(-sizes // LANES)
    offsets = rng.integers(-127, 128, (LANES * panels.sum(), dim), np.int8)
    return Centres(
        middles,
        as_panels(middles.T, LANES, ABSENT),
        LANES * np.cumsum([0, *panels]),
        sizes,
        np.repeat(np.arange(groups), panels),
        offsets,
        as_panels(offsets.T, LANES),
        rng.uniform(0.002, 0.01, len(offsets)).astype(np.float32),
    )


def places(centres):
    groups = np.repeat(centres.group_of_panel, LANES)
    return centres.groups[groups].astype(float) + centres.steps[:, None] * centres.offsets


def routed(centres, vector):
    """The home bucket, and every bucket's gap: infinite for those that pad a panel."""
    groups = np.repeat(centres.group_of_panel, LANES)
    real = np.arange(len(groups)) - centres.first_buckets[groups] < centres.sizes[groups]
    to_buckets = np.where(real, np.square(places(centres) - vector).sum(axis=1), np.inf)
    to_groups = np.square(centres.groups.astype(float) - vector).sum(axis=1)
    in_beam = np.isin(groups, np.argsort(to_groups)[:BEAM])
    home = np.where(in_beam, to_buckets, np.inf).argmin()
    least = np.where(in_beam, 0, GROUP_WEIGHT * (to_groups - to_groups.min())[groups])
    return home, np.maximum(least, to_buckets - to_buckets[home])
