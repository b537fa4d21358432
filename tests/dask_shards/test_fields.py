import json

import numpy as np
import pytest

import bigLSH
from bigLSH.errors import InvalidInput


def said(hits):
    return [own.to_arrow().to_pylist() for own in (hits if isinstance(hits, list) else [hits])]


@pytest.mark.parametrize("apart", [False, True], ids=["columns of the files", "a table"])
def test_shards_filter_and_give_fields_as_one_index_does(client, name, points, tmp_path, apart):
    # The first shard lacks one field, and has only integers in the other.
    rows = [{"n": row % 7} if row < 30 else {"n": row / 2, "text": f"t{row}"} for row in range(90)]
    source, fields = points, rows
    if not apart:
        source, fields = [tmp_path / f"{start}.jsonl" for start in (0, 30, 60)], "*"
        for file in source:
            own = range(int(file.stem), int(file.stem) + 30)
            file.write_text("\n".join(json.dumps(rows[n] | {"v": points[n].tolist()}) for n in own))
    sharded = bigLSH.dask.build(source, name, client=client, shards=3, fields=fields)
    one = bigLSH.build(points, tmp_path / "one", fields=rows)
    assert sharded.info()["fields"] == one.info()["fields"] == {"n": "float64", "text": "string"}
    queries, seen = points[[3, 40, 80]], [[3, 4], range(30, 60), range(88)]
    for terms in (
        {"where": "(text IS NULL AND n > 2) OR text LIKE '%1' OR id = 80", "fields": "*"},
        {"where": {"n": [3, 20.5]}, "fields": "text"},
        {"exclude_each": seen, "fields": ["n"]},
    ):
        for method, own in (("search", 5), ("within", 1.5)):
            found = (getattr(index, method)(queries, own, **terms) for index in (sharded, one))
            assert said(next(found)) == said(next(found))
    assert np.array_equal(*(i.search(queries, 5, exclude_each=seen).ids for i in (sharded, one)))
    assert sharded.near(points[40], 0.1, fields="text").fields["text"].tolist() == ["t40"]
    with pytest.raises(InvalidInput, match="no field 'm'"):
        sharded.search(queries, where="m = 1")


def test_shards_that_disagree_on_a_type_are_refused(client, name, tmp_path):
    for file, code in (("a.csv", "7"), ("b.csv", "x7")):
        (tmp_path / file).write_text(f"x,y,code\n0.5,1.5,{code}\n")
    with pytest.raises(InvalidInput, match=r"'code' has the type string in shard 1 .*b.csv"):
        bigLSH.dask.build(tmp_path, name, client=client, shards=2, fields="code")
