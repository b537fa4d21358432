"""SQL conditions, which DuckDB parses and evaluates in a database that can reach nothing else.

A condition sees one row at a time. So it can be evaluated in blocks, and its result be kept.
"""

import json
import os
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from bigLSH import forking
from bigLSH.errors import InvalidInput
from bigLSH.extras import arrow, require
from bigLSH.fields.comparisons import Node, Test, simple
from bigLSH.fields.names import unknown_field

_SEALED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "256MB",
    "threads": 1,  # a forked child would wait for threads that it lacks
}
_OTHER_ROWS = {"SUBQUERY": "a subquery", "WINDOW": "a window", "STAR": "*", "PARAMETER": "?"}
_OTHER_ROWS |= {"POSITIONAL_REFERENCE": "a column's number"}
# What DuckDB does not call volatile, and yet looks beyond the row: at the clock, or at itself.
_BEYOND_THE_ROW = re.compile(
    r"now|today|ago|age|(get_)?current_\w+|localtime(stamp)?|transaction_timestamp|txid_current"
    r"|pg_\w+|json_\w*serialize\w+|getvariable|get_block_size|format_type|unnest|unlist"
)
_LITERAL = re.compile(r"('(?:[^'\0\ud800-\udfff]|'')*'|(?<![\w.])-?[0-9]{1,18}(?![\w.]))")
_LONGEST_FORM = 1024  # characters, so that the kept trees stay small


class _Database:
    def __init__(self, duckdb: Any) -> None:
        self.duckdb = duckdb
        try:
            self._connection = duckdb.connect(config=_SEALED | {"async_threads": 0})
        except duckdb.Error:  # it has no such threads before version 2
            self._connection = duckdb.connect(config=_SEALED)
        self._connection.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")
        listed = self._connection.execute(
            "SELECT DISTINCT function_name FROM duckdb_functions() "
            "WHERE stability = 'VOLATILE' OR function_type = 'aggregate'"
        )
        self.refused = {name for (name,) in listed.fetchall()}
        self.plain = _frame(self.parsed("1")[0])

    @contextmanager
    def cursor(self) -> Iterator[Any]:
        """Each thread needs its own."""
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except self.duckdb.Error as error:
            cause = " ".join(str(error).partition("\n\n")[0].partition("\n\t")[0].split())[:300]
            raise InvalidInput(f"where cannot be evaluated ({cause}); correct it") from None

    def parsed(self, text: str) -> list[dict[str, Any]]:
        """The statements of `SELECT text`."""
        with self.cursor() as cursor:
            # As a literal, since binding a parameter would import pandas.
            literal = f"SELECT {text}".encode(errors="surrogatepass").hex()
            asked = cursor.execute(f"SELECT json_serialize_sql(decode(unhex('{literal}')))")
            try:
                tree = json.loads(asked.fetchone()[0])
            except RecursionError:
                raise InvalidInput("where is nested too deeply; simplify it") from None
        if tree["error"]:
            raise InvalidInput(
                f"where is not a SQL condition ({' '.join(tree['error_message'].split())[:200]}); "
                "write it like year >= 2020 AND tenant = 'a', and quote a name like \"at\""
            )
        return [statement["node"] for statement in tree["statements"]]


_databases: dict[int, _Database] = {}  # a forked child opens its own
_opening = threading.RLock()  # DuckDB holds locks of its own meanwhile
forking.wait_for(_opening)


def _database() -> _Database:
    if (process := os.getpid()) not in _databases:
        duckdb = require("duckdb", "fields", "a SQL condition")
        with _opening:
            _databases[process] = _databases.get(process) or _Database(duckdb)
    return _databases[process]


def _frame(statement: dict[str, Any]) -> dict[str, Any]:
    """All of a statement but what it selects, and where in the text each part stands."""
    return {
        key: _frame(value) if isinstance(value, dict) else value
        for key, value in statement.items()
        if not key.startswith(("select_list", "query_location"))
    }


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node


def _only_condition(text: str, database: _Database) -> dict[str, Any]:
    """Its parse tree."""
    statements = database.parsed(text)
    if list(map(_frame, statements)) != [database.plain] or (
        len(statements[0]["select_list"]) > 1 or statements[0]["select_list"][0]["alias"]
    ):
        raise InvalidInput(
            "where must be one condition and nothing more; join several with AND or OR, and put "
            "'single quotes' around a string and \"double\" ones around a field's name"
        )
    return statements[0]["select_list"][0]


def _names_in(tree: dict[str, Any], database: _Database, known: Collection[str]) -> list[str]:
    """Those that it reads as columns. It is refused if it reads anything else."""
    names = []
    for node in _nodes(tree):
        refused, called = _OTHER_ROWS.get(node.get("class", "")), node.get("function_name", "")
        if node.get("class") == "COLUMN_REF":
            names.append(name := ".".join(node["column_names"]))
            if name.lower() in known and len(node["column_names"]) > 1:
                raise InvalidInput(f'where names the field {name} without quotes; write "{name}"')
            if name.lower() not in known and _BEYOND_THE_ROW.fullmatch(name.lower()):
                refused = name if name.lower().startswith(("current_", "localtime")) else None
        elif called in database.refused or _BEYOND_THE_ROW.fullmatch(called):
            refused = f"{called}()"
        elif called:  # as in text.lower()
            names += node.get("qualified_name", {}).get("path", [node.get("schema", ""), called])[
                :-1
            ]
        if refused:
            raise InvalidInput(
                f"where may depend only on each row's own fields, and so cannot use {refused}; "
                "work that out first, and write its value"
            )
    return names


@lru_cache(256)
def _prepared(*between: str) -> Node | None:
    """The tree of a condition that has a parameter between each two of these texts."""
    form = "".join(f" ${at} {text}" if at else text for at, text in enumerate(between))
    try:
        return _only_condition(form, _database())
    except InvalidInput:
        return None


def bind_simple(text: str, known: Mapping[str, str]) -> Test | None:
    """As with prepared statements, conditions that differ only in literals are parsed once.

    What is taken for a literal in a comment or a name is no parameter to DuckDB, and gives None.
    """
    pieces = _LITERAL.split(text)
    between, spelled = pieces[::2], pieces[1::2]
    if "$" in (form := "".join(between)) or not 0 < len(form) <= _LONGEST_FORM:
        return None
    literals: list[int | str] = [
        own[1:-1].replace("''", "'") if own[0] == "'" else int(own) for own in spelled
    ]
    return simple(tree, literals, known) if literals and (tree := _prepared(*between)) else None


def bind(text: str, known: Mapping[str, str]) -> tuple[list[str], Callable[[Any], Any]]:
    """The fields that the condition reads, and a function from a table of them to its values."""
    tree = _only_condition(text, database := _database())
    by_lower = {name.lower(): name for name in known}
    used = _names_in(tree, database, by_lower)
    names = list(dict.fromkeys(by_lower[own.lower()] for own in used if own.lower() in by_lower))

    def evaluate(table: Any) -> Any:
        try:
            with database.cursor() as cursor:
                values = cursor.from_arrow(table.__arrow_c_stream__()).project(text)
                return arrow().RecordBatchReader.from_stream(values).read_all()[0]
        except InvalidInput as error:
            # Not every other name is meant for a field: a lambda has its own.
            for name in used:
                if name.lower() not in by_lower and f'"{name.partition(".")[0]}"' in str(error):
                    raise unknown_field(name, known) from None
            raise

    return names, evaluate
