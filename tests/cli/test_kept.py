"""`dedup --kept` and `--against`. Each expected file is written out, or made by another library."""

import bz2
import gzip
import io
import json
import lzma
import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bigLSH

A, B, C = "the river rose over the bridge", "a cold front moves east", "caf\u00e9 prices fall"
TEXTS, KEPT = [A, B, A + "s", C, B], [0, 1, 3]


@pytest.fixture
def clean(biglsh):
    def clean(source, kept, *words, r=0.2):
        assert biglsh("dedup", *source.split(), "-r", r, "--kept", kept, *words).out == ""
        assert not list(Path().glob(".*"))
        return Path(kept)

    return clean


def without_drops(marked):
    """A file's content, in which each «part» is to be dropped; and what is to be left."""
    pieces = marked.replace("\u00bb", "\u00ab").split("\u00ab")
    return "".join(pieces), "".join(pieces[::2])


FILES = {
    "cr-within.txt": f"{B}\r{C}\n{A}\n«{A}\n»{C}\n",
    "ends.txt": f"\ufeff{A}\r\n\n«{A}\n\r\n»{B}",
    "only-cr.txt": f"{A}\r«{A}\r»{B}\r",
    "a.jsonl": f'{{"id":7,  "text": "{A}", "x": 1.50}}\r\n«\n{{"id": 7, "text": "{A}"}}\n»'
    '{"text": "\\u00e9\\n", "id": 8}',
    "a.csv": f'Report\nid,text,n\n1,"{A}\n""x""",007\n«2,"{A}\n""x""",1.0\n»3,{B}\r{C},\n«4,{A} x,',
    "mac.csv": f'id,text\r1,"{A}\n"\r«2,{A}\r»3,{B}\r',
    "numbers.csv": "sep=;\nx;y\n1,5;2\n«1,50;2\n»3;4,25\n",
    "a.tsv": f"7\t{A}\n«8\t{A}\n»9\t{B}\n",
    "a.json": f'[{{"text": "{A}", "n": 1e2}},\n«  {{"text": "{A}"}} , »{{"text": "]{B}"}}]\n',
    "glove.txt": "cat 0.5 1.5\n«dog 0.5 1.5\n»eel 3.5 1.0\n",
    "header.csv": "id,text\n",
    "empty.txt": "",
}


@pytest.mark.parametrize("name", FILES)
def test_text_is_copied_byte_for_byte(clean, name):
    content, wanted = without_drops(FILES[name])
    Path(name).write_bytes(content.encode())
    assert clean(name, f"out-{name}").read_bytes() == wanted.encode()


def test_an_indented_list_that_was_cleaned_can_be_read_again(clean):
    Path("a.json").write_text(json.dumps([{"text": text} for text in TEXTS], indent=2))
    again = clean(str(clean("a.json", "b.json")), "c.json")
    assert json.loads(again.read_text()) == [{"text": TEXTS[n]} for n in KEPT]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252", "utf-8-sig"])
def test_other_encodings(clean, encoding):
    odd = "" if encoding == "cp1252" else "\u0a0a\u010a"  # with the byte of an LF
    Path("a.txt").write_bytes(f"{C}{odd}\n{C}{odd}\n{A}\n".encode(encoding))
    Path("b.txt").write_bytes(f"{B}\n".encode(encoding))
    kept = clean("a.txt b.txt", "out.txt", "--encoding", encoding)
    assert kept.read_bytes() == f"{C}{odd}\n{A}\n{B}\n".encode(encoding)


@settings(derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text('ab\r\x0b\x85\u2028 ",', max_size=4), min_size=1, max_size=12))
def test_lines_are_those_that_end_at_lf(clean, lines):
    Path("a.txt").write_bytes("".join(f"{line}\n" for line in lines).encode())
    firsts = {}
    for line in lines:
        firsts.setdefault(line.rstrip("\r"), line)
    kept = clean("a.txt", "out.txt", "--shingle", 5, "--format", "text", r=0)
    assert kept.read_bytes() == "".join(f"{line}\n" for line in firsts.values()).encode()


def test_word2vec_gets_its_new_count(clean):
    Path("a.vec").write_text("3 2\ncat 0.5 1.5\ndog 0.5 1.5\neel 3.5 1.0\n")
    assert clean("a.vec", "out.vec").read_text() == "2 2\ncat 0.5 1.5\neel 3.5 1.0\n"


def unzstd(data):
    return pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()


@pytest.mark.parametrize(
    ("suffix", "unpack"),
    [
        (".gz", gzip.decompress),
        (".bz2", bz2.decompress),
        (".xz", lzma.decompress),
        (".zst", unzstd),
    ],
)
def test_a_pipe_is_compressed_as_the_name_says(clean, monkeypatch, suffix, unpack):
    lines = [json.dumps({"text": text}).encode() + b"\n" for text in TEXTS]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"".join(lines)))))
    assert unpack(clean("-", f"a.jsonl{suffix}").read_bytes()) == b"".join(lines[n] for n in KEPT)


def test_bad_rows_are_left_out_with_the_duplicates(biglsh):
    content, wanted = without_drops(f"id,text\n1,{A}\n«2,{B},x\n3,{A}\n»4,{C}\n5,{B}\n")
    Path("a.csv").write_text(content)
    outcome = biglsh("dedup", "a.csv", "-r", 0.2, "--kept", "b.csv", "--skip-bad-rows", "-o", "-")
    assert Path("b.csv").read_text() == wanted and "keep 3, drop 1, skipped 1" in outcome.err
    assert [record["id"] for record in outcome.records] == [1, 3, 4, 5]


def _stream(table, name):
    with pa.ipc.new_stream(name, table.schema) as out:
        out.write_table(table, 2)


def _file(table, name):
    with pa.ipc.new_file(name, table.schema) as out:
        out.write_table(table, 2)


@pytest.mark.parametrize(
    ("suffix", "write", "read"),
    [
        ("parquet", lambda *both: pq.write_table(*both, row_group_size=2), pq.read_table),
        ("arrow", _stream, lambda name: pa.ipc.open_stream(name).read_all()),
        ("feather", _file, lambda name: pa.ipc.open_file(name).read_all()),
    ],
)
def test_tables_keep_every_column(clean, suffix, write, read):
    columns = {"text": TEXTS, "image": [b"\0", None, b"", b"b", b"c"], "meta": [{"n": 1}] * 5}
    columns |= {"at": pa.array(range(5), pa.timestamp("ns", "UTC"))}
    columns |= {"kind": pa.array("xyxzy").dictionary_encode()}
    write(pa.table(columns, metadata={"by": "me"}), f"a.{suffix}")
    kept, whole = read(clean(f"a.{suffix}", f"b.{suffix}")), read(f"a.{suffix}")
    assert kept.schema.equals(whole.schema, check_metadata=True)
    assert kept.to_pylist() == whole.take(KEPT).to_pylist()


def test_a_named_pandas_range_still_names_its_rows(clean):
    frame = pd.DataFrame({"text": TEXTS}, pd.RangeIndex(10, 20, 2, name="doc"))
    frame.to_parquet("a.parquet", compression="zstd")
    kept = clean("a.parquet", "b.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(kept), frame.iloc[KEPT], check_index_type=False)
    assert pq.read_metadata(kept).row_group(0).column(0).compression == "ZSTD"


VECTORS = np.array([[1, 2], [9, 9], [1, 2], [0, 7], [9, 9]])


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (VECTORS.astype(">i4"), []),
        (np.asfortranarray(VECTORS.astype("f2")), []),
        (VECTORS[:, None].astype("f4"), []),
        (VECTORS > [0, 5], ["--metric", "hamming"]),
        (VECTORS.sum(1).astype("u8") << 40, ["--metric", "hamming", "--packed"]),
        (np.array(TEXTS), []),
    ],
)
def test_arrays_keep_their_type_and_shape(clean, array, words):
    np.save("a.npy", array)
    kept = np.load(clean("a.npy", "b.npy", *words))
    assert kept.dtype == array.dtype and np.array_equal(kept, array[KEPT])


@pytest.mark.parametrize("name", ["a.h5", "a.jsonl", "a.parquet"])
def test_other_vectors_go_to_npy(clean, name):
    with h5py.File("a.h5", "w") as file:
        file["train"] = VECTORS / 3
    Path("a.jsonl").write_text("\n".join(map(str, (VECTORS / 3).tolist())))
    pq.write_table(pa.table({"v": list(VECTORS / 3)}), "a.parquet")
    assert np.array_equal(np.load(clean(name, "b.npy")), VECTORS[KEPT] / 3)


def test_shards_go_to_a_folder_or_to_one_file(clean):
    shards = {"y=1/2.csv": f"1,{A}\n2,{B}", "y=1/10.csv": f"3,{A}\n", "y=2/1.csv.gz": f"4,{C}\n"}
    for name, rows in shards.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        with (gzip.open if name.endswith("gz") else open)(f"in/{name}", "wt") as file:
            file.write(f"id,text\n{rows}")
    folder = clean("in", "out")
    assert {str(path.relative_to(folder)) for path in folder.glob("*/*")} == shards.keys()
    assert (folder / "y=1/2.csv").read_bytes() == Path("in/y=1/2.csv").read_bytes()
    assert (folder / "y=1/10.csv").read_text() == "id,text\n"
    assert gzip.decompress((folder / "y=2/1.csv.gz").read_bytes()).decode() == f"id,text\n4,{C}\n"
    assert clean("in", "all.csv").read_text() == f"id,text\n1,{A}\n2,{B}\n4,{C}\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("in/a.csv --kept in/../in/a.csv", "would overwrite"),
        ("in/a.csv --kept link.csv", "would overwrite"),
        ("in --kept in/b.csv", "would overwrite"),
        ("in --kept in", "no empty folder"),
        ("in/a.csv --kept in/", "no empty folder"),
        ("in/a.csv --kept o.csv -o ./o.csv", "both write"),
        ("in/a.csv --kept o.parquet", "end it in .csv"),
        ("in/a.csv --kept o.csv.zip", "end it in .csv"),
        ("in/a.csv --kept o.npy", "no plain array"),
        ("in/a.csv --kept -", "name"),
        ("in --kept o.csv", "differs from in/a.csv in its columns"),
        ("in/a.csv --kept i/o.csv --against i", "is inside"),
        ("in/a.csv --against i --normalize", "leave out --normalize"),
        ("in/a.csv --against i --shingle 5", "shingle=4"),
    ],
)
def test_refusals_change_nothing(refusal, words, said):
    os.mkdir("in")
    Path("in/a.csv").write_text(f"id,text\n1,{A}\n2,{A}\n")
    Path("in/b.csv").write_text(f"text,id\n{B},3\n")
    os.symlink("in/a.csv", "link.csv")
    bigLSH.build([A], "i", metric="jaccard", shingle=4)
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    assert said in refusal("dedup", "-r", 0.2, *words.split())
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


@pytest.mark.parametrize("kept", ["old.txt", "new/"])
def test_a_source_that_changes_meanwhile_leaves_no_output(attempt, monkeypatch, kept):
    groups = bigLSH.Index.groups

    def after_an_edit(index):
        Path("a.txt").write_text("\n".join([C, *TEXTS]))
        return groups(index)

    monkeypatch.setattr(bigLSH.Index, "groups", after_an_edit)
    Path("a.txt").write_text("\n".join(TEXTS))
    Path("old.txt").write_text("old")
    assert "changed while" in attempt("dedup", "a.txt", "-r", 0.2, "--kept", kept).err
    assert sorted(os.listdir()) == ["a.txt", "old.txt"] and Path("old.txt").read_text() == "old"


def test_against_reads_texts_as_its_index_does(biglsh):
    options = {"metric": "jaccard", "shingle": "words:2", "normalize": True}
    bigLSH.build([B.upper()], "test.lsh", ids=["q1"], **options)
    Path("a.txt").write_text("".join(f"{text}\n" for text in [A, B, A.title(), B]))
    words = "-r", 0.2, "--against", "test.lsh", "--kept", "b.txt", "-o", "-"
    found = [tuple(record.values()) for record in biglsh("dedup", "a.txt", *words).records]
    assert found == [
        (0, "0", True, 0, False),
        (1, "q1", False, 0, True),
        (2, "0", False, 0, False),
        (3, "q1", False, 0, True),
    ]
    assert Path("b.txt").read_text() == f"{A}\n"


@pytest.mark.parametrize(
    ("metric", "r"), [("euclidean", 1.1), ("cosine", 0.01), ("manhattan", 2), ("hamming", 1)]
)
def test_against_agrees_with_a_plain_loop(biglsh, metric, r):
    from scipy.spatial.distance import cdist

    rng = np.random.default_rng(0)
    made = rng.random((900, 13)) < 0.5 if metric == "hamming" else rng.normal(size=(900, 4)) * 2
    held, rows = made[:200], made[200:]
    index = bigLSH.build(held, "i", metric=metric)
    with bigLSH.open(index.path, "r+") as index:
        index.delete(range(50))
    np.save("a.npy", rows)
    name = {"manhattan": "cityblock", "hamming": "cityblock"}.get(metric, metric)
    near, kept = cdist(rows, held[50:], name).min(axis=1) <= r, []
    for row in np.flatnonzero(~near):
        if cdist(rows[[row]], rows[kept], name).min(initial=np.inf) > r:
            kept.append(row)
    words = "-r", r, "--recall", 1, "--against", "i", "--kept", "b.npy", "-o", "-"
    records = biglsh("dedup", "a.npy", *words).records
    assert [record["against"] for record in records] == near.tolist()
    assert near.any() and len(kept) < (~near).sum()
    assert np.array_equal(np.load("b.npy"), rows[kept])


def test_against_may_leave_nothing(clean):
    np.save("a.npy", VECTORS)
    bigLSH.build("a.npy", "i")
    assert np.load(clean("a.npy", "b.npy", "--against", "i")).shape == (0, 2)
