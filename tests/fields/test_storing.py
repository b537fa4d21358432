"""Fields on their way in: from every kind of table, and with the right types."""

import csv
import json
import logging
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from fields.documents import TYPES, documents, stored, vectors
from store.specimens import released_copy, stored_bytes

import bigLSH
from bigLSH.errors import InvalidInput, UnknownId
from bigLSH.inputs import Reading, open_source
from bigLSH.store import disk
from bigLSH.writing import loading

ROWS, POINTS = documents(300), vectors(300)
WITH_POINTS = [row | {"vector": point} for row, point in zip(ROWS, POINTS.tolist(), strict=True)]
COUNTED = pa.proxy_memory_pool(pa.default_memory_pool())  # must outlive all that it allocates


def as_csv(rows):
    def cell(value):
        return json.dumps(value) if isinstance(value, list) else value

    with open("rows.csv", "w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(map(cell, row.values()) for row in rows)])
    return "rows.csv"


def as_parquet(rows):
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), "rows.parquet", row_group_size=70)
    return "rows.parquet"


def as_arrow_file(rows):
    pyarrow.feather.write_feather(pa.Table.from_pylist(rows), "rows.arrow", chunksize=70)
    return "rows.arrow"


def as_jsonl(rows):
    lines = (json.dumps({n: v for n, v in row.items() if v is not None}) for row in rows)
    Path("rows.jsonl").write_text("\n".join(lines))
    return "rows.jsonl"


def as_columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


TABLES = {
    "parquet": as_parquet,
    "arrow": as_arrow_file,
    "csv": as_csv,
    "table": pa.Table.from_pylist,
    "reader": lambda rows: pa.Table.from_pylist(rows).to_reader(70),
    "pandas": lambda rows: pd.DataFrame(rows).astype({"year": "Int64"}),
    "columns": as_columns,
    "records": list,
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("apart", [False, True], ids=["its own", "given apart"])
def test_every_table_gives_every_type(kind, apart):
    if apart:
        index = bigLSH.build(POINTS, "i", fields=TABLES[kind](ROWS))
    else:
        index = bigLSH.build(TABLES[kind](WITH_POINTS), "i", fields="*", column="vector")
    assert stored(index) == ROWS
    assert {n: own.replace("[ns", "[us") for n, own in index.info()["fields"].items()} == TYPES
    assert np.allclose(index.get(range(300)), POINTS)


def test_blocks_of_tables_may_bring_fields_and_widen_them():
    first = pa.table({"v": [[0.0, 1]], "x": [1], "y": [None]})
    second = pd.DataFrame({"v": [[1.0, 1]], "x": [0.5], "y": ["b"], "z": [True]})
    index = bigLSH.build(iter([first, second]), "i", fields="*", column="v")
    assert stored(index) == [{"x": 1.0, "y": None, "z": None}, {"x": 0.5, "y": "b", "z": True}]


def test_a_generator_may_refill_its_buffers():
    def blocks(years):
        for year in range(3):
            years[:] = year
            yield {"v": np.zeros((2, 4)), "year": years}

    index = bigLSH.build(blocks(np.zeros(2, int)), "i", fields="year")
    assert [row["year"] for row in stored(index)] == [0, 0, 1, 1, 2, 2]


def test_json_keys_may_be_nested_and_may_come_late():
    rows = [{"vector": [row, 0], "meta": {"year": row} if row % 2 else None} for row in range(400)]
    rows[399] |= {"late": "x", "meta": {"year": 0.5, "who": {"name": "n"}}}
    index = bigLSH.build(as_jsonl(rows), "all", fields="*")
    assert stored(index)[399] == {"meta.year": 0.5, "meta.who.name": "n", "late": "x"}
    assert len(index.select('"meta.year" < 4')) == 3
    index = bigLSH.build("rows.jsonl", "named", fields=["late", "meta.year"])
    assert stored(index)[397::2] == [
        {"meta.year": 397, "late": None},
        {"meta.year": 0.5, "late": "x"},
    ]
    with pytest.raises(InvalidInput, match=r"rows.jsonl has no column named 'lat'.*'vector'"):
        bigLSH.build("rows.jsonl", "wrong", fields="lat")
    assert not Path("wrong").exists()
    spread = [{"x": 0.5, "y": 1.5}] * 399 + [{"x": 0.5, "y": 1.5, "year": 7}]
    assert stored(bigLSH.build(as_jsonl(spread), "spread", fields="year"))[399] == {"year": 7}


@pytest.mark.parametrize(
    ("last", "values"),
    [
        ("8", [7, 8]),
        ("8.5", [7.0, 8.5]),
        ("008", ["7", "008"]),
        ("12345678901234567890", ["7", "12345678901234567890"]),
        ("", [7, None]),
    ],
)
def test_a_csv_column_has_the_type_that_all_its_cells_have(last, values):
    Path("rows.csv").write_text("x,code,y\n" + "0.5,7,1\n" * 5000 + f"0.5,{last},1\n")
    index = bigLSH.build("rows.csv", "i", fields="code", memory="48MB", radius=1, n_tables=1)
    assert index.info()["dim"] == 2  # a field is no coordinate
    assert repr(index.read([0, 5000])["code"].to_pylist()) == repr(values)


def test_nothing_is_stored_unasked_and_the_log_says_so(caplog):
    with caplog.at_level(logging.INFO, "bigLSH"):
        assert "fields" not in bigLSH.build(as_parquet(WITH_POINTS), "none").info()
        index = bigLSH.build("rows.parquet", "some", fields=["text", "year"])
    assert index.info()["fields"] == {"text": "string", "year": "int64"}
    assert "fields 'text', 'year'; passed over 'score', 'seen', 'day'" in caplog.text
    assert "loading took" in caplog.text and "committed" in caplog.text


def test_a_text_can_be_both_the_point_and_a_field():
    rows = [{"url": "u", "text": "the quick brown fox"}, {"url": "v", "text": "something else"}]
    index = bigLSH.build(rows, "i", metric="jaccard", shingle=3, fields="text")
    assert index.search("quick brown fox", 1, fields="text").fields["text"] == [rows[0]["text"]]


def test_skipped_rows_take_their_fields_along():
    points = POINTS.copy()
    points[[0, 17, 299]] = np.nan
    index = bigLSH.build(points, "i", fields=ROWS, skip_bad_rows=True)
    assert stored(index) == ROWS[1:17] + ROWS[18:299]


def test_the_types_of_other_libraries_are_held_exactly():
    given = {
        "small": np.array([1, 2], np.uint8),
        "single": np.array([0.7, np.inf], np.float32),
        "category": pd.Series(["a", None], dtype="category"),
        "price": pa.array([Decimal("0.10"), Decimal("19.99")]),
        "seconds": np.array(["2020-01-02T03:04:05", "NaT"], "datetime64[s]"),
        "missing": ["a", float("nan")],
        "masked": np.ma.array([1, 2], ">i4", mask=[False, True]),
        "gaps": [1, pd.NA],
        "same": "for all",
        "nothing": [None, None],
    }
    index = bigLSH.build(POINTS[:2], "i", fields=given)
    assert index.read([0, 1]).to_pydict() == given | {
        "id": [0, 1],
        "small": [1, 2],
        "single": given["single"].tolist(),
        "category": ["a", None],
        "price": [0.1, 19.99],
        "seconds": [datetime(2020, 1, 2, 3, 4, 5), None],
        "missing": ["a", None],
        "masked": [1, None],
        "gaps": [1, None],
        "same": ["for all"] * 2,
    }
    assert len(index.select("single = 0.7")) == len(index.select({"single": 0.7})) == 1


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"year": [1, "2", 3]}, r"fields, row 1: 'year' is '2', but the rows before it have num"),
        ({"year": [1, 2, 2.5]}, r"row 2: 'year' is 2.5, but the field has the type int64"),
        ({"year": [None, "2020", None]}, r"row 1: 'year' is '2020', but .* int64"),
        ({"year": [True] * 3}, "row 0: 'year' is True"),
        ({"text": [None, None, 5]}, "row 2: 'text' is 5, but the field has the type string"),
        ({"at": [datetime(2020, 1, 1, tzinfo=UTC)] * 3}, r"the type timestamp\[us\]"),
        ({"new": [date(2020, 1, 1), datetime(2020, 1, 1, 5), None]}, "row 1: .* have dates"),
        ({"new": [0, 1, 2**64]}, "row 2: 'new' is 18446744073709551616"),
        ({"new": np.array([0, 2**63, 0], np.uint64)}, "row 1: .* does not fit int64"),
        ({"new": [None, b"x", b"y"]}, "row 1: 'new' is b'x', but a field holds"),
        ({"new": [["a"], [1], []]}, r"row 1: 'new' is \[1\]"),
        ({"new": [["a"], [], ["b", None]]}, "row 2: .* cannot hold a null"),
        ({"new": ["a", "\ud800", "b"]}, "row 1: 'new'"),
        ({"Year": [1, 2, 3]}, "'Year' and 'year'"),
        ({"new": [1, 2]}, "fields has 2 rows for 3 points"),
        ({"a": [1, 2, 3], "b": [1]}, "columns of 1 and 3 rows"),
        (pa.table({"new": [1, 2]}).to_reader(), "has 2 rows for more points"),
        (pa.table({"new": [1] * 4}).to_reader(), "has over 3 rows for 3 points"),
        ("year", "no named columns"),
        (7, "cannot be read from this int"),
    ],
)
def test_a_field_that_does_not_fit_is_refused_and_nothing_is_written(fields, complaint):
    bigLSH.build(POINTS[:3], "i", fields={n: [ROWS[0][n]] * 3 for n in ("year", "text", "at")})
    before = stored_bytes(Path("i"))
    with pytest.raises(InvalidInput, match=complaint):
        bigLSH.open("i", "r+").add(POINTS[:3], fields=fields)
    assert stored_bytes(Path("i")) == before


def test_an_index_built_empty_knows_its_fields():
    bigLSH.build(pa.Table.from_pylist(WITH_POINTS)[:0], "i", column="vector", fields="year")
    index = bigLSH.open("i", "r+")
    assert len(index.search(POINTS[0], where="year > 0", fields="year")) == 0
    index.add(WITH_POINTS[:1])
    assert stored(index) == [{"year": ROWS[0]["year"]}]


def test_a_float32_field_rounds_only_if_told_to():
    bigLSH.build(POINTS[:1], "i", fields={"x": np.float32([1])})
    index = bigLSH.open("i", "r+")
    index.add(POINTS[:2], fields={"x": [0.7, 3]})
    with pytest.raises(InvalidInput, match="the type float32"):
        index.add(POINTS[0], fields={"x": 1 / 3})
    index.add(POINTS[0], fields={"x": 1 / 3}, lossy=True)
    assert [row["x"] for row in stored(index)] == np.float32([1, 0.7, 3, 1 / 3]).tolist()


def test_an_add_keeps_the_fields_that_the_index_has_unless_told_otherwise():
    bigLSH.build(as_parquet(WITH_POINTS[:9]), "i", fields=["day", "year"])
    index = bigLSH.open("i", "r+")
    index.add(as_csv(WITH_POINTS[9:20]))
    index.add(as_jsonl([{"vector": [0] * 12, "day": "2024-02-29", "other": 1}]))
    index.add("rows.csv", fields=[])
    index.add(POINTS[0])
    expected = [{name: row[name] for name in ("day", "year")} for row in ROWS[:20]]
    expected += [{"day": date(2024, 2, 29), "year": None}] + [dict.fromkeys(("day", "year"))] * 12
    assert stored(index) == expected
    index.compact()
    index.backup("copy")
    assert stored(index) == stored(bigLSH.open("copy")) == expected
    index.delete(where="true")
    index.compact()
    assert index.read([]).schema.names == ["id", "day", "year"]


def test_update_sets_the_fields_given_and_keeps_all_else():
    bigLSH.build(POINTS, "i", ids=[f"d{row}" for row in range(300)], fields=ROWS)
    index = bigLSH.open("i", "r+")
    assert index.update(["d5", "d2"], {"year": [1, None], "new": "x"}) == 2
    assert index.update(None, [{"id": "d7", "tags": ["z"]}]) == 1
    assert index.update(None, {"id": "d8", "new": None}) == 1
    assert index.update(index.select({"new": "x"}), {"new": "x"}) == 2
    assert index.read(["d2", "d5", "d7", "d8"]).drop_columns("id").to_pylist() == [
        ROWS[2] | {"year": None, "new": "x"},
        ROWS[5] | {"year": 1, "new": "x"},
        ROWS[7] | {"tags": ["z"], "new": None},
        ROWS[8] | {"new": None},
    ]
    assert len(index) == 300 and np.array_equal(index.get(["d5", "d7"]), POINTS[[5, 7]])
    before = stored_bytes(Path("i"))
    for ids, fields, error, complaint in [
        (["d1", "gone"], {"year": 1}, UnknownId, "'gone'"),
        (["d1", "d1"], {"year": 1}, InvalidInput, "row 1 has the id 'd1', as row 0"),
        (["d1", "d2"], {"year": [1]}, InvalidInput, "1 rows for 2 ids"),
        (["d1"], {"year": [1, 2]}, InvalidInput, "for 1 ids"),
        (["d1"], {"year": "x"}, InvalidInput, "int64"),
        (["d1"], {}, InvalidInput, "no field to set"),
        (None, {"year": [1]}, InvalidInput, "no column 'id'"),
    ]:
        with pytest.raises(error, match=complaint):
            index.update(ids, fields)
    assert stored_bytes(Path("i")) == before


def test_an_interrupted_build_resumes_with_its_fields(monkeypatch):
    rows = [{"vector": [row, 1], "n": row, "text": "x" * 400} for row in range(3000)]
    rows[-1]["n"], real, calls = 0.5, loading.append, []
    options = {"fields": "*", "memory": "48MB", "radius": 1, "n_tables": 1}

    def append(draft, *more):
        calls.append(draft.manifest.rows)
        if len(calls) == 2:
            raise KeyboardInterrupt
        real(draft, *more)

    bigLSH.build(as_csv(rows), "unbroken", **options)
    monkeypatch.setattr(disk, "SYNC_BYTES", 1)
    monkeypatch.setattr(loading, "append", append)
    with pytest.raises(KeyboardInterrupt):
        bigLSH.build("rows.csv", "resumed", **options)
    index = bigLSH.build("rows.csv", "resumed", **options)
    assert calls[2] == calls[1] > 0
    assert stored(index) == [{"n": row["n"], "text": row["text"]} for row in rows]
    assert stored_bytes(Path("resumed")) == stored_bytes(Path("unbroken"))


def test_long_texts_are_streamed():
    """80 MB of them, beside points that fit one block."""
    texts, usual = {"text": ["x" * 100_000] * 800}, pa.default_memory_pool()
    bigLSH.build(POINTS, "warm", fields=ROWS).select("text = 'a'")
    pa.set_memory_pool(COUNTED)
    tracemalloc.start()
    try:
        bigLSH.build(vectors(800), "i", fields=texts, memory="48MB")
        with bigLSH.open("i", "r+", memory="48MB") as index:
            assert index.delete(where={"text": "y"}) == 0
            assert index.update(range(100), {"n": 1}) == 100
            index.compact()
        peak = tracemalloc.get_traced_memory()[1] + COUNTED.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
    assert peak < 24e6


def test_long_texts_after_short_ones_are_read_a_few_at_a_time():
    texts = [None] * 100 + [f"{row:05}" * 20_000 for row in range(200)]
    pa.parquet.write_table(pa.table({"vector": list(POINTS), "text": texts}), "a.parquet")
    source = open_source("a.parquet", Reading(), fields="text")
    held = [block.fields.get_total_buffer_size() for block in source.blocks(1 << 20)]
    assert max(held) < 8e6  # of 20 MB


@pytest.mark.parametrize("kind", ["strings", "lists", "categories", "apart"])
def test_a_few_long_texts_in_many_rows_are_read_a_few_at_a_time(kind):
    """Parquet stores each once, in a dictionary: 100 MB in 0.2."""
    places = np.r_[np.zeros(300, int), 1 + np.arange(1000) % 2]
    texts = pa.DictionaryArray.from_arrays(places, ["short", "x" * 100_000, "y" * 100_000])
    column = pa.ListArray.from_arrays(np.arange(1301), texts) if kind == "lists" else texts
    table = pa.table({"vector": list(vectors(1300)), "text": column})
    pa.parquet.write_table(table, "a.parquet", store_schema=False)
    pa.parquet.write_table(table.select(["text"]), "b.parquet", store_schema=False)
    given = table if kind == "categories" else "a.parquet"
    source = open_source(given, Reading(), fields="b.parquet" if kind == "apart" else "text")
    before, held, lengths = pa.total_allocated_bytes(), [], []
    for block in source.blocks(1 << 20):
        held.append(pa.total_allocated_bytes() - before)
        lengths += [len("".join(cell)) for cell in block.fields["text"].to_pylist()[::10][:1]]
    assert max(held) < 16e6 and set(lengths) == {5, 100_000} and source.consumed == 1300


def test_reading_rows_checks_only_their_own_blocks():
    count = 20_000
    texts = {"text": [f"{row:0200}" for row in range(count)]}
    bigLSH.build(vectors(count), "i", fields=texts, radius=1, n_tables=1)
    index = bigLSH.open("i")
    assert len(index.read(range(0, count, count // 10))) == 10
    snapshot = index._reader.view().snapshot
    marks = [snapshot.column(role).marks for role in ("field0", "field0_offsets")]
    assert 20 <= sum(np.bitwise_count(own.view(np.uint64)).sum() for own in marks) <= 22


def test_format_1_takes_fields_once_it_is_compacted(tmp_path):
    index = bigLSH.open(released_copy("format-1/e2lsh", tmp_path), "r+")
    own = next(index.items())[0][:1]
    with pytest.raises(InvalidInput, match="compact it first"):
        index.update(own, {"year": 1})
    index.compact()
    index.update(own, {"year": 1})
    assert index.select("year = 1").ids().tolist() == own.tolist()


@pytest.mark.parametrize("as_file", [False, True])
def test_an_update_leaves_the_keys_that_a_record_lacks(as_file):
    before = {"year": 1, "tags": ["a"], "meta": {"x": 1, "y": 2}}
    bigLSH.build(vectors(4), "i", fields=[before] * 4)
    records = [{"year": 9}, {"tags": [], "meta": {"x": 7}}, {"year": None, "meta": None}]
    Path("new.jsonl").write_text("\n".join(map(json.dumps, records)))
    index = bigLSH.open("i", "r+")
    index.update([0, 1, 2], "new.jsonl" if as_file else records)
    index.update([3], {"meta": None})
    assert index.read(range(4)).drop_columns("id").to_pydict() == {
        "year": [9, 1, None, 1],
        "tags": [["a"], [], ["a"], ["a"]],
        "meta.x": [1, 7, None, None],
        "meta.y": [2, 2, None, None],
    }


def test_a_table_from_read_goes_back_without_its_ids_becoming_a_field():
    bigLSH.build(vectors(3), "i", ids=["a", "b", "c"], fields={"n": [1, 2, 3]})
    index = bigLSH.open("i", "r+")
    index.update(["a", "b"], index.read(["a", "b"]))
    assert index.select("id = 'c'").ids().tolist() == ["c"]
    with pytest.raises(InvalidInput, match="row 0 has the id 'a', and is given for 'b'"):
        index.update(["b", "a"], index.read(["a", "b"]))


def test_nanoseconds_and_decimals_are_not_rounded():
    time = np.datetime64("2020-01-01T00:00:00.000000123")
    times = [time, pd.Timestamp(time), pd.Timestamp("2020-01-01"), None]
    index = bigLSH.build(vectors(4), "i", fields={"at": times, "n": Decimal(2**60 + 1)})
    for asked in (time, pd.Timestamp(time), np.array([time])):
        assert index.select({"at": asked, "n": 2**60 + 1}).ids().tolist() == [0, 1]
    with pytest.raises(InvalidInput, match="all its digits"):
        bigLSH.build(vectors(1), "j", fields={"n": Decimal("0.12345678901234567891")})


def test_text_beside_decimal_commas_is_not_changed():
    Path("a.csv").write_text(
        "x;y;day;price;count\n0,5;1,5;01.02.2024;1,5;1.000\n0,25;2,5;03.02.2024;;2.500\n"
    )
    index = bigLSH.build("a.csv", "i", fields=["day", "price", "count"], decimal=",")
    assert stored(index) == [
        {"day": "01.02.2024", "price": 1.5, "count": "1.000"},
        {"day": "03.02.2024", "price": None, "count": "2.500"},
    ]


@pytest.mark.parametrize(
    "text",
    ["n;t\n1;a\n;\n \n3;c", "sep=|\nn|t\n1|a\n|\n3|c", "n, t\n1, a\n,\n3, c", "n\n1\n\n3\n\n"],
)
def test_a_csv_of_fields_may_have_other_delimiters_and_empty_rows(text):
    Path("f.csv").write_text(text)
    rows = stored(bigLSH.build(vectors(3), "i", fields="f.csv"))
    assert [row["n"] for row in rows] == [1, None, 3]
    assert "t" not in text or [row["t"] for row in rows] == ["a", None, "c"]


def test_all_other_columns_does_not_make_a_coordinate_of_a_year():
    Path("a.csv").write_text("x0,x1,year\n0.5,1.5,2020\n0.25,2.5,2021\n")
    with pytest.raises(InvalidInput, match="'year' could be a coordinate or a field"):
        bigLSH.build("a.csv", "i", fields="*")
    index = bigLSH.build("a.csv", "i", fields="*", column="x0:x1")
    assert stored(index) == [{"year": 2020}, {"year": 2021}]
