import bz2
import gzip
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bigLSH import Error
from bigLSH.inputs import MAX_LINE

ROWS = [[0.5, -1.25], [2.0, 300.0], [4.5, 6.0]]
CLEAN = "0.5,-1.25\n2,3e2\n4.5,6\n"


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "x,y\n" + CLEAN,
        "\ufeffx,y\r\n" + CLEAN.replace("\n", "\r\n\r\n"),
        "# made today\n# x,y\n" + CLEAN,
        "My report,\n,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        ",x,y\n0,0.5,-1.25\n1,2,3e2\n2,4.5,6\n",
        ",0,1\n0,0.5,-1.25\n1,2,3e2\n2,4.5,6\n",
        'x,y\n"0.5","-1.25"\nx,y\n2,3e2\n4.5,6',
        'v\n"[0.5, -1.25]"\n"[2, 300]"\n[4.5 6. ]\n',
    ],
)
def test_as_the_clean_file(load, write, name, text):
    got = load(write(name, text))
    assert (got.rows, got.ids, got.positions) == (ROWS, None, [0, 1, 2])


@pytest.mark.parametrize("index", [True, False])
def test_what_pandas_writes(load, tmp_path, points, index):
    pd.DataFrame(points).to_csv(tmp_path / "a.csv", index=index)
    assert load(tmp_path / "a.csv", dtype="float32").rows == points.tolist()


@pytest.mark.parametrize(
    ("text", "flag", "options", "rows"),
    [
        ("0,1\n5,6\n", "--header", {"header": "no"}, [[0, 1], [5, 6]]),
        ("0,1\n5,6\n", "--header", {"header": True}, [[5, 6]]),
        ("1,500;2\n3;4\n", "--decimal", {"decimal": ","}, [[1.5, 2], [3, 4]]),
        ("7,.5\n8,.5\n9,.5\n", "--id-column", {"id_column": "1"}, [[0.5]] * 3),
        ("user_id,x\n9,.5\n", "--id-column", {"id_column": "user_id"}, [[0.5]]),
        ("x,y,label\n1,2,0\n", "--column", {"column": "x:y"}, [[1, 2]]),
        ("x1,note,x2\n1,a,2\n", "--column", {"column": "x*"}, [[1, 2]]),
        ("a,b,x\np,q,1\n", "--id-column", {"id_column": "none"}, [[1]]),
        ('id,x\n"a"b,1\n', "--literal-quotes", {"literal_quotes": True}, [[1]]),
        ("id,x\né,1\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, [[1]]),
        ("id,x\né,1\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, [[1]]),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(load, write, text, flag, options, rows):
    with pytest.raises(Error, match=flag):
        load(write("a.csv", text))
    assert load(write("a.csv", text), **options).rows == rows


@pytest.mark.parametrize(
    ("name", "text", "row"),
    [
        ("a.csv", "1.5,oops\n3,4\n5,6\n", r"row 0 \(line 1\)"),
        ("a.csv", "x,y\n3,4\n\n1\n5,6\n", r"row 1 \(line 4\)"),
        ("a.csv", "x,y\n3,4\n5,6\n7,\n", r"row 2 \(line 4\)"),
        ("a.csv", "a,,\nb,3,4\nc,5,6\n", r"row 0"),
        ("a.csv", "name,x,y\na,3,4\nb,5,6\nTotal,8,10\n", "row 2.*total"),
        ("a.jsonl", "[1, 2\n[3, 4]\n[5, 6]\n", "row 0.*JSON"),
        ("a.jsonl", '{"v": ["n/a", 1]}\n{"v": [3, 4]}\n{"v": [5, 6]}\n', "row 0"),
        ("a.jsonl", '{"v": [3, 4]}\n{}\n{"v": [5, 6]}\n', "row 1"),
        ("a.txt", "a 3 4\nb 1 2 3\nc 5 6\n", "row 1"),
    ],
)
def test_bad_rows(load, write, name, text, row):
    with pytest.raises(Error, match=f"{name}, {row}"):
        load(write(name, text))
    got = load(write(name, text), skip_bad_rows=True, max_bytes=16)
    assert (got.rows, got.source.skipped) == ([[3, 4], [5, 6]], 1)


@pytest.mark.parametrize(
    "ids",
    [
        [0, 2**31, 2**53 + 1, 2**63 - 1, -5],
        ["007", "NA", "1"],
        ["1", str(2**63)],
        [*map(str, range(500)), "late"],
    ],
)
def test_ids_are_exact(load, write, ids):
    path = write("a.csv.gz", gzip.compress(("id,x\n" + "".join(f"{i},1\n" for i in ids)).encode()))
    assert load(path, max_bytes=1000).ids == ids


def test_ids_are_one_kind_across_files(load, write):
    assert load([write("1.csv", "id,x\n1,1\n"), write("2.csv", "id,x\nb,1\n")]).ids == ["1", "b"]


def test_a_late_string_id_in_a_pipe_is_never_skipped(load, pipe):
    text = "id,x\n" + "".join(f"{n},1\n" for n in range(20_000)) + "late,1\n"
    with pytest.raises(Error, match=r"row 20000.*--id-type str"):
        load(pipe(text), skip_bad_rows=True)
    assert load(pipe(text), id_type="str").ids == [*map(str, range(20_000)), "late"]


@pytest.mark.parametrize(
    "text",
    [
        '{"id": "007", "v": [1, 2], "n": 3}\n\n{"v": [3, 4.5], "id": "8"}\n',
        '[{"id": "007", "v": [1, 2]}, {"id": "8", "v": [3, 4.5]}]',
        '[\n{"id": "007", "v": [1, 2]},\n{"id": "8", "v": [3, 4.5]}\n]\n',
        "2 2\n007 1 2 \n8 3 4.5 \n",
        '"","x","y"\n"007",1,2\n"8",3,4.5\n',
    ],
)
def test_a_pipe_is_recognised_by_content(load, pipe, text):
    got = load(pipe(gzip.compress(text.encode())))
    assert (got.rows, got.ids) == ([[1, 2], [3, 4.5]], ["007", "8"])


def test_glove_tokens_are_read_whole(load, write):
    tokens = ["the", ",", '"', "a\u00a0b", "\u00a0", "\u2028", "#", "1990", ". . .", "id"]
    got = load(write("glove.txt", "".join(f"{t} {n} 0.5 \n" for n, t in enumerate(tokens))))
    assert (got.ids, got.rows) == (tokens, [[n, 0.5] for n in range(len(tokens))])


@pytest.mark.parametrize("count", [1, 3, 10**9])
def test_a_wrong_word2vec_count(load, write, count):
    with pytest.raises(Error, match="first line claims"):
        load(write("a.vec", f"{count} 2\na 1 2\nb 3 4\n"))


def test_text_keeps_double_precision(load, write):
    assert load(write("a.csv", "1000000000.25\n")).rows == [[1e9 + 0.25]]


def test_an_endless_line_is_refused(load, write):
    with pytest.raises(Error, match=r"line 1: .*limit"):
        load(write("a.csv.gz", gzip.compress(b"1," * MAX_LINE, 1)))


def test_savetxt(load, tmp_path, points):
    np.savetxt(tmp_path / "a.txt", points, header="eight numbers")
    assert load(tmp_path / "a.txt").rows == points.tolist()


CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", CODECS)
def test_compressed_in_several_streams(load, write, pipe, suffix):
    data = CODECS[suffix](CLEAN.encode()) * 2
    assert load(write(f"a.csv.{suffix}", data)).rows == load(pipe(data)).rows == ROWS * 2
    with pytest.raises(Error, match="is whole"):
        load(write(f"a.csv.{suffix}", data[:-5]))


@pytest.mark.parametrize("max_bytes", [1, 90, 1000, 1 << 20])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_read_alike_in_bulk_and_one_by_one(load, write, max_bytes, end):
    ids = [f"d{n}" for n in range(60)]
    ids[20], ids[40] = f"two{end}lines, 1", 'say "é"'
    lines = ['"{}",{},x,{}.5'.format(i.replace('"', '""'), n, n) for n, i in enumerate(ids)]
    lines[30:30] = ["", "id,b,note,a"]
    path = write("a.csv", end.join(["id,b,note,a", *lines]))
    got = load(path, max_bytes=max_bytes, column="a,b")
    assert (got.ids, got.rows) == (ids, [[n + 0.5, n] for n in range(60)])
    assert got.blocks[-1].locate(len(got.blocks[-1]) - 1).endswith("row 59 (line 64)")


@pytest.mark.parametrize("late", ["7,1,2,3", "7,1", '"7"x,1,2', "7,1,#2", '7,1,"2'])
def test_a_late_bad_line_is_not_forgiven_in_bulk(load, write, late):
    with pytest.raises(Error, match="line 5002"):
        load(write("a.csv", "id,x,y\n" + "".join(f"{n},1,2\n" for n in range(5000)) + late))


def test_plain_rows_are_not_parsed_one_by_one(load, write, monkeypatch):
    monkeypatch.delattr("bigLSH.inputs.formats.delimited.parse_numbers")
    got = load(write("a.csv", '"id";"x";"y";\n"a.b";"0,5";2;\n"c";1,25;-3;\n'))
    assert (got.ids, got.rows) == (["a.b", "c"], [[0.5, 2], [1.25, -3]])


@pytest.mark.parametrize("end", [b"\n", b""])
def test_binary_word2vec(load, write, pipe, points, end):
    tokens = [f"é{n}" for n in range(100)]
    rows = (t.encode() + b" " + row.tobytes() + end for t, row in zip(tokens, points, strict=True))
    data = b"100 8\n" + b"".join(rows)
    for source in (write("a.bin", data), write("a.bin.gz", gzip.compress(data)), pipe(data)):
        got = load(source)
        assert (got.ids, got.rows, got.source.dtype) == (tokens, points.tolist(), np.float32)
    for wrong in (data[:-9], data + b"more"):
        with pytest.raises(Error, match="first line claims"):
            load(write("a.bin", wrong))


@pytest.mark.parametrize("text", ['id,v\n7,"1,2"\n8,"3,4"\n', "id\tv\n7\t1,2\n8\t3,4\n"])
def test_a_lone_comma_may_part_two_numbers(load, write, text):
    with pytest.raises(Error, match=r"one number or two.*--decimal"):
        load(write("a.csv", text))
    assert load(write("a.csv", text), decimal=",").rows == [[1.2], [3.4]]
    assert load(write("a.csv", text.replace("3,4", "3,04"))).rows == [[1.2], [3.04]]


@pytest.mark.parametrize(
    ("text", "options", "ids"),
    [
        ("7|{0.5,1,2}\n8|{3,4,5}\n", {}, [7, 8]),
        ("{0.5,1,2}\n{3,4,5}\n", {}, None),
        ("[0.5,1,2]\t7\n[3,4,5]\t8\n", {"id_column": "2"}, [7, 8]),
    ],
)
def test_what_psql_prints(load, write, pipe, text, options, ids):
    for source in (write("a.tsv", text), write("a.txt", text), pipe(text)):
        got = load(source, **options)
        assert (got.rows, got.ids) == ([[0.5, 1, 2], [3, 4, 5]], ids)


def test_sparks_backslash_escapes_are_named(load, write):
    with pytest.raises(Error, match="in Spark write with escape"):
        load(write("a.csv", 'id,text,v\n7,"a \\"b\\" c","[1,2]"\n'))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n"])
@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.txt", ["one\rtwo", "three\r\rfour", "\rfive"]),
        ("a.tsv", ["id\ttext", "7\tone\rtwo", "8\tthree\r\rfour", "9\t\rfive"]),
        ("a.csv", ["text,year", "one\rtwo,1", '"three\r\rfour",2', "\rfive,3"]),
        (
            "a.jsonl",
            ['{"text":\r"one\\rtwo"}', '{"text": "three\\r\\rfour"}', '{"text": "\\rfive"}'],
        ),
    ],
)
def test_a_cr_within_a_line_is_text(load, write, name, lines, end):
    options = {"kind": "sets", "shingle": 3}
    wanted = load(["one\rtwo", "three\r\rfour", "\rfive"], **options).rows
    assert load(write(name, end.join(lines)), max_bytes=8, **options).rows == wanted


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.txt", "one\r\rtwo\r", ["one", "", "two"]),
        ("a.csv", 'id,text\r1,"one\ntwo"\r2,three\r', ["one\ntwo", "three"]),
        ("a.csv", "id,text\r1,one\r2,two\n", ["one", "two"]),
    ],
)
def test_lines_end_at_cr_where_none_ends_at_lf(load, write, name, content, texts):
    options = {"kind": "sets", "shingle": 3}
    assert load(write(name, content), **options).rows == load(texts, **options).rows


def test_an_lf_far_into_a_file_of_crs_is_refused(load, write):
    path = write("a.txt", ("x" * 100_000 + "\r") * (MAX_LINE // 100_000 + 1) + "\n")
    with pytest.raises(Error, match=r"a\.txt.*end in CR"):
        load(path, kind="sets", shingle="words:1")
