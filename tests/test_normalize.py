import json

import pytest

import bigLSH
from bigLSH.cli import main

TEXT = "the office in der strasse caf\u00e9 no 12"
COPIES = [
    TEXT.upper(),
    f"  {TEXT.replace(' ', chr(9) + chr(0xA0) + ' ')}\r\n",
    "The o\ufb03ce in der Stra\u00dfe CAFE\u0301 \u2116 \uff11\uff12",
]


@pytest.mark.parametrize("shingle", [5, "words:2"])
def test_rows_and_queries_read_as_the_plain_text_does(tmp_path, shingle):
    options = {"metric": "jaccard", "shingle": shingle}
    plain = bigLSH.build([TEXT], tmp_path / "plain", **options)
    assert plain.search(COPIES, 1).distances.max() > 0.9 and not plain.info()["normalize"]
    bigLSH.build(COPIES, tmp_path / "even", normalize=True, **options)
    index = bigLSH.open(tmp_path / "even", "r+")
    index.add(COPIES)
    index.compact()
    assert [own.tolist() for own in index.get(range(6))] == [plain.get(0).tolist()] * 6
    assert not index.search(COPIES, 6).distances.any() and index.info()["normalize"]


def test_a_saved_filter_and_the_commands_normalize_their_queries(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text(TEXT.title())
    (tmp_path / "q.txt").write_text(TEXT.upper())
    options = ["--shingle", "5", "--normalize", "-r", "0.1"]
    assert main(["filter", "build", "a.txt", "f", *options]) == 0
    assert bigLSH.NearFilter.load("f").maybe_near([*COPIES, "other"]).tolist() == [1, 1, 1, 0]
    assert main(["build", "a.txt", "i", *options]) == main(["search", "i", "q.txt"]) == 0
    assert main(["dedup", "a.txt", "q.txt", "-r", "0", "--normalize"]) == 0
    answer, _, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert answer["distances"] == [0] and not second["keep"]


def test_it_is_not_taken_for_scaling_vectors(tmp_path):
    with pytest.raises(bigLSH.Error, match="cosine"):
        bigLSH.build([[1, 2]], tmp_path / "index", normalize=True)
