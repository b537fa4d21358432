import inspect

import pytest

import bigLSH
from bigLSH import options


def defaults(function):
    return {name: own.default for name, own in inspect.signature(function).parameters.items()}


@pytest.mark.parametrize("method", ["search", "within", "near"])
def test_shards_are_asked_as_one_index_is(method):
    one, sharded = (getattr(kind, method) for kind in (bigLSH.Index, bigLSH.dask.ShardedIndex))
    assert defaults(sharded) == defaults(one)


def test_builds_spell_out_their_keywords():
    one, for_filter = defaults(bigLSH.build), defaults(bigLSH.NearFilter.build)
    assert one.keys() >= options.BUILD == options.SETTINGS | options.READING | options.JOB
    assert defaults(bigLSH.dask.build) == one | {"client": None, "shards": None}
    assert for_filter.pop("false_positives") == 0.01
    assert for_filter.items() <= one.items() and for_filter.keys() > {"radius", *options.READING}
