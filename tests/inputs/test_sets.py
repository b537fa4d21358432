import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from bigLSH import Error
from bigLSH.inputs import Reading

quick = settings(derandomize=True, deadline=None, max_examples=60)


def mix(z):
    z %= 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def hashed(units):
    """The documented formula, in Python's integers."""
    units = [ord(unit) if isinstance(unit, str) else unit for unit in units]
    value = mix(sum((u + 1) * (mix(i * 0x9E3779B97F4A7C15) | 1) for i, u in enumerate(units, 1)))
    return value - 2**64 if value >= 2**63 else value


def shingled(units, span):
    count = max(1, len(units) - span + 1) if units else 0
    return sorted({hashed(units[at : at + span]) for at in range(count)})


def test_the_stored_hash_never_changes(load):
    assert mix(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF  # SplitMix64's first output
    assert load([{"a"}], kind="sets").rows == [[-7954796372091621930]]


@quick
@given(st.lists(st.text("ab \t\u00a0\0é😀", max_size=14), min_size=1), st.integers(1, 6))
def test_shingles_match_the_formula(load, texts, span):
    got = load(texts, kind="sets", shingle=span, max_bytes=900)
    assert got.rows == [shingled(text, span) for text in texts]
    got = load(iter(texts), kind="sets", shingle=f"words:{span}")
    assert got.rows == [shingled([hashed(w) for w in text.split()], span) for text in texts]


@quick
@given(st.lists(st.lists(st.integers(-(2**63), 2**63 - 1) | st.text(max_size=4)), min_size=1))
def test_members_match_the_formula(load, rows):
    expected = [sorted({hashed(m) if isinstance(m, str) else m for m in row}) for row in rows]
    assert load(rows, kind="sets", max_bytes=500).rows == expected
    assert load(iter(rows), kind="sets").rows == expected


def test_a_long_text_has_no_collisions(load):
    text = "".join(np.random.default_rng(0).choice(list("ab"), 200_000))
    (members,) = load([text], kind="sets", shingle=20).rows
    assert len(members) == len({text[at : at + 20] for at in range(len(text) - 19)})
    assert hashed(text[32_760:32_780]) in members


def test_accents_are_the_same_however_encoded(load):
    composed, decomposed = load(["caf\u00e9s", "cafe\u0301s"], kind="sets", shingle=3).rows
    assert composed == decomposed


def test_containers(load, write):
    expected = [[0, 2], [], [1]]
    csr = scipy.sparse.csr_array(([1, 5, 0, 1], [2, 0, 1, 1], [0, 2, 3, 4]))
    sources = [
        csr,
        csr.toarray() > 0,
        pa.table({"members": [[2, 0, 2], [], [1]]}),
        write("a.jsonl", "[2, 0]\n[]\n[1]\n"),
        write("a.csv", 'id,members\n1,"{2, 0}"\n2,[]\n3,[1]\n'),
        load(expected, kind="sets").blocks[0].points,
    ]
    for source in sources:
        assert load(source, kind="sets", max_bytes=32).rows == expected
    assert csr.nnz == 4


def test_texts_from_files(load, write):
    texts = ["one, two", "", "[three]"]
    expected = [shingled(text, 3) for text in texts]
    sources = [
        write("a.txt", "\ufeffone, two\r\n\r\n[three]\r\n"),
        write("a.csv", 'Report,\nid,text\n1,"one, two"\n2,\n3,[three]\n'),
        write("a.jsonl", "".join(f'{{"url": "u", "text": "{text}"}}\n' for text in texts)),
        pa.table({"body": texts}),
        np.array(texts),
    ]
    for source in sources:
        assert load(source, kind="sets", shingle=3).rows == expected


def test_texts_are_never_taken_for_files(load, write):
    path = write("a.txt", "secret\n")
    with pytest.raises(Error, match="a text or a file"):
        load([str(path)], kind="sets", shingle=3)
    assert load([path], kind="sets", shingle=9).rows == [[hashed("secret")]]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (["some text", "more"], "--shingle"),
        ([[1], [1.5]], "row 1: 1.5"),
        ([[1], [2**64]], "row 1"),
        ([[1], None], "row 1"),
        (np.eye(3, dtype=int), "only 0 and 1"),
        (np.eye(3), "float64"),
    ],
)
def test_refusals(load, source, message):
    with pytest.raises(Error, match=message):
        load(source, kind="sets")


@pytest.mark.parametrize("shingle", [0, "words", 10**6, 2.5, True])
def test_bad_shingles(shingle):
    with pytest.raises(Error, match="--shingle"):
        Reading("sets", shingle=shingle)


def test_a_text_that_memory_cannot_hold_is_refused_and_never_skipped(load, write):
    options = {"kind": "sets", "shingle": 5, "longest_text": 1000, "skip_bad_rows": True}
    assert len(load(write("a.txt", "a\r\n" + "b" * 1000 + "\r\n"), **options).rows) == 2
    with pytest.raises(MemoryError, match=r"a\.txt, line 2: 300,000 characters need memory=4"):
        load(write("a.txt", "a\n" + "b" * 300_000 + "\nc"), **options)
    with pytest.raises(MemoryError, match="row 1: 1,001 characters"):
        load(["a", "b" * 1001], **options)
    with pytest.raises(MemoryError, match="row 0: 1,800 characters"):
        load(["\ufdfa" * 100], normalize=True, **options)
