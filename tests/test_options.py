"""The keywords that editors complete are those that the calls take."""

import inspect
from dataclasses import fields
from typing import get_args

import pytest

import bigLSH
from bigLSH.inputs import Reading
from bigLSH.metrics import METRICS
from bigLSH.options import AddOptions, BuildOptions, JobOptions
from bigLSH.settings import Settings

JOB = JobOptions.__annotations__.keys()


def test_build_options_are_the_fields_of_settings_and_reading():
    settings = {field.name for field in fields(Settings)}
    assert BuildOptions.__annotations__.keys() - JOB == settings | Reading.keywords()
    assert set(get_args(BuildOptions.__annotations__["metric"])) == METRICS.keys()


def test_add_options_are_the_fields_of_reading_that_the_index_does_not_fix():
    fixed = {"shingle", "normalize"}
    assert AddOptions.__annotations__.keys() - JOB - {"lossy"} == Reading.keywords() - fixed


@pytest.mark.parametrize("call", ["build", "plan", "open", "add", "upsert", "compact"])
def test_a_call_takes_each_default_that_its_signature_shows(tmp_path, call):
    bigLSH.build([[0, 1]], tmp_path / "index")
    index = bigLSH.open(tmp_path / "index", "r+")
    function, *given = {
        "build": (bigLSH.build, [[2, 3]], tmp_path / "other"),
        "plan": (bigLSH.plan, [[2, 3]]),
        "open": (bigLSH.open, index.path),
        "add": (index.add, [[2, 3]]),
        "upsert": (index.upsert, [[2, 3]], [0]),
        "compact": (index.compact,),
    }[call]
    arguments = inspect.signature(function).bind(*given)
    arguments.apply_defaults()
    assert arguments.kwargs.keys() >= JOB
    function(*arguments.args, **arguments.kwargs)
