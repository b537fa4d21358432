"""One table means the same in every format."""

import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bigLSH import Error
from bigLSH.inputs import Reading, as_queries

X = [[0.5, 0.0, 2.5], [3.5, 4.5, 0.0], [0.0, 7.5, 8.5]]
YEARS = [2020, 1999, 2020]


@pytest.fixture(params=["parquet", "jsonl", "csv", "pipe", "frame", "records"])
def table(request, tmp_path, write, pipe):
    def saved(**columns):
        records = pa.table(columns).to_pylist()
        if request.param == "parquet":
            pq.write_table(pa.table(columns), tmp_path / "a.parquet")
            return tmp_path / "a.parquet"
        if request.param == "jsonl":
            return write("a.jsonl", "\n".join(map(json.dumps, records)))
        if request.param in ("frame", "records"):
            return pd.DataFrame(records) if request.param == "frame" else records
        flat = pd.DataFrame(records).map(lambda c: json.dumps(c) if type(c) in (list, dict) else c)
        text = flat.to_csv(index=False)
        return pipe(text) if request.param == "pipe" else write("a.csv", text)

    return saved


def spark(x, dense):
    places = np.flatnonzero(x).tolist()
    sparse = {"type": 0, "size": 3, "indices": places, "values": [x[at] for at in places]}
    return {"type": 1, "size": None, "indices": None, "values": x} if dense else sparse


WRAPPINGS = {
    "list": lambda x: x,
    "spark": lambda x: spark(x, True),
    "sparse spark": lambda x: spark(x, x[0] == 3.5),
    "pgvector": lambda x: json.dumps(x).replace(" ", ""),
    "postgres": lambda x: "{" + ",".join(map(str, x)) + "}",
    "numpy": lambda x: repr(np.float32(x)),
    "numpy scalars": lambda x: str(list(np.float32(x))),
    "bare": lambda x: " ".join(map(str, x)),
    "strings": lambda x: list(map(str, x)),
    "(1, d)": lambda x: [x],
    "nested": lambda x: {"model": "m", "data": [{"index": 0, "embedding": x}]},
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_year_is_not_read_in_place_of_the_vectors(load, table, wrapping):
    got = load(table(id=[7, 8, 9], year=YEARS, e=list(map(WRAPPINGS[wrapping], X))))
    assert (got.rows, got.ids) == (X, [7, 8, 9])


@pytest.mark.parametrize(
    "cell",
    [
        {"x": 0.5, "y": 1.5},
        [[1.5, 2], [3, 4]],
        "AAAA" * 30 + "+w==",
        "{1:0.5,3:1}/5",
        "\\x0000803f",
        "1|2",
    ],
)
def test_numbers_beside_what_may_be_a_vector_are_asked_about(load, table, cell):
    with pytest.raises(Error, match="--column"):
        load(table(id=[7, 8, 9], year=YEARS, month=[1, 2, 2], e=[cell] * 3))
    assert load(table(id=[7, 8, 9], year=YEARS, e=[cell] * 3), column="year").rows[1] == [1999]


def test_what_cannot_be_seen_or_read_is_asked_about(load, table):
    with pytest.raises(Error, match=r"'e'.*--column"):
        load(table(year=[2020] * 300, e=[None] * 299 + ["[1, 2]"]))
    with pytest.raises(Error, match="--column"):
        load(table(id=[7], tags=[[1, 2]], embedding=[X]))


def test_a_lone_number_beside_a_text_is_asked_about(load, table):
    with pytest.raises(Error, match="--column"):
        load(table(id=[7, 8, 9], year=YEARS, e=["AACAPwAA"] * 3))
    assert load(table(id=[7], x=[0.5], y=[1.5], day=["2020-01-01 12:00"])).rows == [[0.5, 1.5]]


def test_a_leading_column_of_distinct_integers_is_asked_about(load, table):
    with pytest.raises(Error, match="'sku' could be a coordinate"):
        load(table(sku=[5, 9, 2, 70, 4, 11, 3, 8], x=[0.5] * 8))
    assert load(table(age=[5, 9, 5, 70, 4, 11, 3, 8], x=[0.5] * 8)).source.dim == 2


def test_a_nested_list_yields_only_to_a_longer_one(load, table):
    assert load(table(v=X, meta=[{"box": [1, 2]}] * 3)).rows == X
    with pytest.raises(Error, match=r"'box', 'meta\.v'.*--column"):
        load(table(box=[[1, 2]] * 3, meta=[{"v": x} for x in X]))


def test_dotted_paths(load, table):
    cells = [{"key": f"k{n}", "data": [{"v": [9.0]}, {"v": x}]} for n, x in enumerate(X)]
    got = load(table(r=cells), column="r.data.1.v", id_column="r.key")
    assert (got.rows, got.ids) == (X, ["k0", "k1", "k2"])
    with pytest.raises(Error, match=r"no column named 'r\.nothing'.*'r\.key'"):
        load(table(r=cells), column="r.nothing")


def test_several_text_columns_are_one_document(load, table):
    source = table(q=["a b", None], a=["c d", "e f"])
    got = load(source, kind="sets", shingle=3, column="q,a")
    assert got.rows == load(["a b\nc d", "e f"], kind="sets", shingle=3).rows
    assert not got.source.coordinates


@pytest.mark.parametrize("long", [{"body": "a long text"}, ["a long", "text"]])
def test_a_short_label_is_not_read_in_place_of_a_nested_text(load, table, long):
    with pytest.raises(Error, match="--column"):
        load(table(id=[1, 2], source=["web"] * 2, doc=[long] * 2), kind="sets", shingle=3)


def automatic_ids(got, first=0):
    return [int(n) for block in got.blocks for n in block.automatic_ids(first)]


def test_ids_under_another_name_are_asked_about(load, table):
    with pytest.raises(Error, match=r"'doc_id' may hold the ids.*--id-column"):
        automatic_ids(load(table(row=[0, 1, 2], doc_id=[1, 2, 3], v=X)))
    assert automatic_ids(load(table(doc_id=[1, 2, 3], v=X)), first=1) == [1, 2, 3]
    assert automatic_ids(load(table(doc_id=[1, 2, 3], v=X), id_column="none")) == [0, 1, 2]
    assert automatic_ids(load(table(row=[0, 1, 2], user_id=[5, 5, 5], v=X)), 9) == [9, 10, 11]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("sku", list(range(50, 58))),
        ("doc_id", [float(n) for n in range(50, 58)]),
        ("meta.id", [{"id": f"d{n}"} for n in range(8)]),
    ],
)
def test_ids_that_lead_are_floats_or_are_nested_are_asked_about(load, table, name, cells):
    with pytest.raises(Error, match=f"'{name}' may hold the ids"):
        automatic_ids(load(table(**{name.partition(".")[0]: cells}, v=[X[0]] * 8)))


def test_whole_floats_named_as_ids_are_no_coordinate(load, table):
    with pytest.raises(Error, match="'doc_id' could be a coordinate"):
        load(table(doc_id=[7.0, 8.0], x=[0.5, 1.5]))
    assert load(table(heat_index=[7.5, 8.0], x=[0.5, 1.5])).rows == [[7.5, 0.5], [8, 1.5]]


def test_decimal_ids(load):
    ids = [2**62 + 1, 8, 9]
    cells = pa.array(map(Decimal, ids), pa.decimal128(38, 0))
    assert load(pa.table({"ID": cells, "v": X})).ids == ids
    with pytest.raises(Error, match="'DOC_ID' may hold the ids"):
        automatic_ids(load(pa.table({"DOC_ID": cells, "v": X})))


def test_a_stream_without_a_schema_is_a_table(load):
    class Relation:
        columns = ("id", "v")
        __arrow_c_stream__ = pa.table({"id": [7, 8, 9], "v": X}).__arrow_c_stream__

    got = load(Relation())
    assert (got.rows, got.ids) == (X, [7, 8, 9])


@pytest.mark.parametrize(("late", "flag"), [({"v": X[0]}, "--column"), ({"id": 7}, "--id-column")])
def test_a_field_that_first_appears_late_is_asked_about(load, write, late, flag):
    def saved(more):
        rows = [{"x": 0.5, "y": 1.5}] * 300
        return write("a.jsonl", "\n".join(map(json.dumps, [*rows, rows[0] | more])))

    with pytest.raises(Error, match=f"line 301.*{flag}"):
        load(saved(late))
    assert len(load(saved(late), column="x,y", id_column="none").rows) == 301
    assert len(load(saved({"note": "late", "z": None})).rows) == 301


@pytest.fixture(params=["frame", "parquet", "arrow", "csv"])
def indexed(request, tmp_path):
    def saved(index):
        frame, path = (
            pd.DataFrame({"v": [X[0]] * len(index)}, index),
            tmp_path / f"a.{request.param}",
        )
        if request.param == "frame":
            return frame
        if request.param == "arrow":
            with pa.ipc.new_file(path, (table := pa.table(frame)).schema) as writer:
                writer.write_table(table)
        else:
            getattr(frame, f"to_{request.param}")(path)
        return path

    return saved


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(1, 4, name="id"), pd.Index([9, 5, 7], name="id"), pd.Index(list("abc"))]
)
def test_a_pandas_index_is_the_ids(load, indexed, index):
    assert load(indexed(index)).ids == list(index)


@pytest.mark.parametrize("index", [pd.RangeIndex(1, 4), pd.Index([*range(300), 301])])
def test_an_unnamed_index_of_numbers_is_asked_about(load, indexed, index):
    with pytest.raises(Error, match="--id-column"):
        automatic_ids(load(indexed(index)))
    assert load(indexed(index), id_column="index").ids == list(index)


def test_an_index_that_runs_on_through_the_shards_numbers_the_rows(load, tmp_path):
    frame = pd.DataFrame({"v": X * 2})
    for start in (0, 3):
        frame[start : start + 3].to_parquet(tmp_path / f"{start}.parquet")
    for source in (tmp_path, iter([frame[:3], frame[3:]])):
        assert automatic_ids(load(source)) == list(range(6))


@pytest.mark.parametrize("line", ['{},"[{}]"', "{}\t{}", '{},2020,"{{{}}}"'])
@pytest.mark.parametrize("ids", [[1, 2, 3], ["x", "y", "z"]])
def test_a_dump_without_a_header_keeps_its_ids(load, pipe, line, ids):
    got = load(pipe("\n".join(line.format(i, str(x)[1:-1]) for i, x in zip(ids, X, strict=True))))
    assert (got.rows, got.ids) == (X, ids)


@pytest.mark.parametrize(
    "text", ["17,.5,1\n4,.5,2\n", "1,9,3\n2,4,8\n3,7,5\n", "905,9,3\n310,4,8\n644,7,5\n"]
)
def test_leading_ids_are_not_made_a_coordinate(load, write, text):
    with pytest.raises(Error, match="--id-column"):
        load(write("a.csv", text))
    assert load(write("a.csv", text), id_column="1").source.dim == 2


def test_uuid_and_categorical_ids(load):
    ids = [uuid.UUID(int=7**n) for n in (1, 20, 40)]
    raw = pa.array([i.bytes for i in ids], pa.binary(16))
    for source in (pa.table({"id": raw, "v": X}), pd.DataFrame({"id": ids, "v": X})):
        assert load(source).ids == load(X, ids).ids == list(map(str, ids))
    for labels in (["c", "a", "b"], [9, 7, 8]):
        frame = pd.DataFrame({"id": pd.Categorical(labels), "v": X})
        assert load(frame).ids == load(pa.table(frame)).ids == load(X, frame["id"]).ids == labels


HASHES = [0xF0E1D2C3B4A59687, 5, 0x1234567890ABCDEF]
BYTES = [list(value.to_bytes(8, "big")) for value in HASHES]


@pytest.mark.parametrize(
    "cells",
    [
        np.array(HASHES, "u8"),
        np.array(HASHES, "u8").view("i8"),
        pa.array([[value] for value in HASHES], pa.list_(pa.uint64())),
        [f"{value:016x}" for value in HASHES],
        [hex(value) for value in HASHES],
        [str(value) for value in HASHES],
        np.array(BYTES, "u1").view("i1").tolist(),
    ],
)
def test_hashes(load, table, cells):
    got = load(table(id=[7, 8, 9], year=YEARS, h=cells), kind="bits", packed=True)
    assert (got.rows, got.source.dim) == (BYTES, 64)


def test_hashes_outside_a_table_and_as_queries(load, write):
    texts, reading = [f"{value:016X}" for value in HASHES], Reading("bits", packed=True)
    words, raw = np.array(HASHES, "u8"), list(map(bytes, BYTES))
    for source in (words, words[:, None], texts, raw, write("a.txt", "\n".join(texts))):
        assert load(source, kind="bits", packed=True).rows == BYTES
        assert as_queries(source, reading, 64)[0].tolist() == BYTES
    for query in (5, np.uint64(5), [5], texts[1], raw[1], BYTES[1]):
        batch, single = as_queries(query, reading, 64)
        assert (batch.tolist(), single) == ([BYTES[1]], True)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("answer", "options", "ids"),
    [
        ({"data": [{"index": n, "embedding": x} for n, x in enumerate(X)], "model": "m"}, {}, None),
        ({"id": "call", "texts": list("abc"), "embeddings": {"float": X}}, {}, None),
        ({"embeddings": X, "total_duration": 9, "load_duration": 8}, {}, None),
        ({"ids": [7, 8, 9], "embeddings": X}, {"id_column": "ids"}, [7, 8, 9]),
    ],
)
def test_an_embedding_services_answer(load, write, pipe, answer, options, ids, indent):
    text = json.dumps(answer, indent=indent)
    for source in (write("a.json", text), pipe(text)):
        got = load(source, **options)
        assert (got.rows, got.ids) == (X, ids)


def test_one_row_with_a_matrix_beside_its_vector_stays_one_row(load, write):
    path = write("a.jsonl", json.dumps({"id": 7, "v": X[0], "token_embeddings": X}))
    with pytest.raises(Error, match="--column"):
        load(path)
    assert (load(path, column="v").rows, load(path, column="v").ids) == (X[:1], [7])
