"""A two-level set of centres, and routing through it in NumPy."""

import numpy as np

from bigLSH.kernels.lanes import LANES
from bigLSH.kernels.linear import as_panels
from bigLSH.kernels.nibble_dot import as_nibble_panels
from bigLSH.kernels.routing import ABSENT, BEAM, GROUP_WEIGHT, HOME_TOLERANCE, Centres


def random_centres(rng, groups, dim):
    middles, sizes = rng.standard_normal((groups, dim), np.float32), rng.integers(1, 40, groups)
    panels = -(-sizes // LANES)
    offsets = rng.integers(-127, 128, (LANES * panels.sum(), dim), np.int8)
    steps = rng.uniform(0.002, 0.01, len(offsets)).astype(np.float32)
    return Centres(
        middles,
        as_panels(middles.T, LANES, ABSENT),
        LANES * np.cumsum([0, *panels]),
        sizes,
        np.repeat(np.arange(groups), panels),
        offsets,
        as_nibble_panels(offsets),
        steps,
        np.square(steps[:, None] * offsets).sum(axis=1),
    )


def places(centres):
    groups = np.repeat(centres.group_of_panel, LANES)
    return centres.groups[groups].astype(float) + centres.steps[:, None] * centres.offsets


def routed(centres, vector):
    """The home bucket, and every bucket's gap: infinite for those that pad a panel."""
    groups = np.repeat(centres.group_of_panel, LANES)
    real = np.arange(len(groups)) - centres.first_buckets[groups] < centres.sizes[groups]
    relative, offsets = centres.groups[groups] - vector, places(centres) - centres.groups[groups]
    sizes = np.abs(relative).max(axis=1, keepdims=True).astype(float) / 127
    rounded = sizes * np.rint(relative * (1 / sizes).astype(np.float32))
    squares = (np.square(relative) + np.square(offsets) + 2 * rounded * offsets).sum(axis=1)
    to_buckets = np.where(real, squares, np.inf)
    to_groups = np.square(centres.groups.astype(float) - vector).sum(axis=1)
    in_beam = np.isin(groups, np.argsort(to_groups)[:BEAM])
    home = np.where(in_beam, to_buckets, np.inf).argmin()
    least = np.where(in_beam, 0, GROUP_WEIGHT * (to_groups - to_groups.min())[groups])
    return home, np.maximum(least, to_buckets - to_buckets[home] * HOME_TOLERANCE)
