import inspect
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import bigLSH
from bigLSH import options
from bigLSH.cli import flags
from bigLSH.metrics import METRICS
from bigLSH.settings import Settings

COMMANDS = [
    *("build", "search", "near", "within", "pairs", "dedup", "add", "upsert", "delete", "get"),
    *("compact", "verify", "backup", "restore", "info", "eval", "demo", "calibrate", "warmup"),
    *("read", "select", "update", "join", "neighbours"),
    *("filter build", "filter query", "filter info"),
]


@pytest.fixture
def flags_of(biglsh):
    def flags_of(command):
        found = re.findall(
            r"(?m)^  (?:-\w[^,\n]*, )?--([a-z-]+)", biglsh(*command.split(), "-h").out
        )
        return {name.replace("-", "_") for name in found}

    return flags_of


def test_build_has_exactly_the_options_of_the_library(flags_of):
    library = (options.SETTINGS | options.READING | options.JOB) - {"progress"}
    own = {"help", "quiet", "ids", "fields", "overwrite", "dry_run", "json", "scheduler", "shards"}
    assert flags_of("build") - own == library


@pytest.mark.parametrize("command", ["search", "near", "within", "pairs", "neighbours"])
def test_queries_have_every_option_of_their_method(flags_of, command):
    names = set(inspect.signature(getattr(bigLSH.Index, command)).parameters) - {"self", "q"}
    spelled = {{"r": "radius", "give_up": "no_give_up"}.get(name, name) for name in names}
    assert spelled <= flags_of(command)


def test_the_help_states_the_defaults_and_metrics_of_the_library():
    defaults = {field.name: field.default for field in fields(Settings)}
    defaults |= {"lock_timeout": options.DEFAULT_LOCK_TIMEOUT}
    for name in ("recall", "c", "seed", "lock_timeout"):
        assert f"(default: {defaults[name]:g})" in (flags.SETTINGS | flags.JOB)[name].help
    assert all(name in flags.SETTINGS["metric"].help for name in METRICS)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_names_each_command(biglsh, command):
    assert biglsh(*command.split(), "--help").out.startswith(f"usage: biglsh {command}")
    assert f"`{command}" in (Path(__file__).parents[2] / "docs/cli.md").read_text()


@pytest.mark.parametrize("words", [["--help"], ["--version"], ["build", "--help"], ["nonsense"]])
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "bigLSH", *words]
    imported = subprocess.run(command, capture_output=True, text=True).stderr
    assert "bigLSH.cli.parser" in imported
    assert not re.search(r"numpy|numba", imported)


def test_version(biglsh):
    assert biglsh("--version").out == f"biglsh {bigLSH.__version__}\n"


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["build", "a.npy"], "INDEX"),
        (["build", "a.npy", "i", "--memory", "100MB"], "256MB"),
        (["search", "i", "q.npy", "--memory", "lots"], "not a size"),
        (["search", "i", "q.npy", "-k", "0"], "from 1"),
        (["search", "i", "q.npy", "--rec", "0.9"], "--rec"),
        (["dedup", "a.txt"], "--radius"),
        (["build", "a.npy", "i", "--shards", "2"], "--scheduler"),
        (["build", "a.npy", "i"], "a.npy"),
        (["build", "", "i"], "empty"),
        (["search", "nowhere", "q.npy"], "no index"),
        (["delete", "i"], "--ids"),
    ],
)
def test_mistakes_get_one_line(refusal, words, named):
    assert named in refusal(*words)


def test_a_bug_gets_one_line_too(attempt, monkeypatch):
    def broken(*_):
        raise RuntimeError("first\nsecond")

    monkeypatch.setattr(bigLSH, "open", broken)
    outcome = attempt("verify", "i")
    assert outcome.status == 1
    assert outcome.err.startswith("biglsh: unexpected RuntimeError: first second;")
    monkeypatch.setenv("BIGLSH_TRACEBACK", "1")
    assert "Traceback" in attempt("verify", "i").err
