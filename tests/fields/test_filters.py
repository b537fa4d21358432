"""`where`, `select` and `exclude_each`, against whole tables and brute force."""

import itertools
import pickle
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from fields.documents import documents, vectors
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow.compute import field
from scipy.spatial.distance import cdist
from store.specimens import exit_code, start_child

import bigLSH
from bigLSH.errors import InvalidInput
from bigLSH.fields import sql
from bigLSH.searching import criteria, narrowing

COUNT = 3001
ROWS, POINTS, QUERIES = documents(COUNT), vectors(COUNT), vectors(5, seed=1)
IDS = np.array([f"d{row}" for row in range(COUNT)], object)
for row in ROWS[:500] + ROWS[1200:1900]:
    row["text"] = row["tags"] = None  # these adds lack them
LIVE = np.arange(COUNT) % 11 != 0
TABLE = pa.Table.from_pylist(ROWS).append_column("id", pa.array(IDS)).filter(LIVE)
RECENT = LIVE & np.array([(row["year"] or 0) >= 2020 for row in ROWS])
DISTANCES = cdist(QUERIES, POINTS)
DATED = np.array([row["year"] is not None for row in ROWS])

OPERATORS = st.sampled_from(["=", "<>", "<", "<=", ">", ">="])
# pyarrow evaluates these, and what AND and OR make of them.
SIMPLE = (
    st.builds("Year {} {}".format, OPERATORS, st.integers(2000, 2024))
    | st.builds("text {} '{}'".format, OPERATORS, st.sampled_from(["alpha", "it''s", "ü", "007"]))
    | st.sampled_from(["year BETWEEN 2003 AND 2011", "text IN ('007', 'alpha')", "year > -2010"])
)
ATOMS = SIMPLE | st.sampled_from(
    [
        "year >= 2020",
        "YEAR IN (2001, 2002, NULL)",
        "year % 2 = 0",
        "year < 2010.5",
        "year = '2020'",
        "2010 < year",
        "year NOT IN (2001, 2002)",
        "year NOT BETWEEN 2003 AND 2011",
        "score BETWEEN -10 AND 20.5",
        "score * 100 > year",
        "seen",
        "text = 'it''s'",
        "text ILIKE '%A%'",
        "text IS NULL",
        "text.lower() = 'alpha'",
        "coalesce(length(text), 0) > 4",
        "day < '2021-03-01'",
        "month(day) = 2",
        "\"at\" >= TIMESTAMP '2020-03-01 12:00:00'",
        "sent < '2020-01-20 00:00:00+02'",
        "'ç,' IN tags",
        "list_has_any(tags, ['a', 'b'])",
        "len(tags) = 0",
        "id LIKE 'd1%'",
        "true",
    ]
)
CONDITIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["AND", "OR"]), inner)
        | inner.map("NOT ({})".format)
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filters") / "index"
    for start, stop in itertools.pairwise([0, 500, 1200, 1900, COUNT]):
        rows = [{n: v for n, v in row.items() if v is not None} for row in ROWS[start:stop]]
        if start:
            bigLSH.open(folder, "r+").add(POINTS[start:stop], IDS[start:stop], fields=rows)
        else:
            bigLSH.build(POINTS[:stop], folder, ids=IDS[:stop], fields=rows)
    bigLSH.open(folder, "r+").delete(IDS[~LIVE])
    return bigLSH.open(folder, memory="300KB")  # so that conditions are evaluated in many blocks


def nearest(passing, k, query=0):
    return IDS[passing][np.argsort(DISTANCES[query, passing], kind="stable")[:k]].tolist()


def test_sql_passes_the_rows_that_duckdb_finds_in_the_whole_table(index):
    connection = duckdb.connect(config={"threads": 1})
    connection.from_arrow(TABLE).create("documents")
    whole = connection.table("documents")

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(CONDITIONS | st.builds("{} AND {} OR {}".format, SIMPLE, SIMPLE, SIMPLE))
    def check(condition):
        expected = [own for (own,) in whole.filter(condition).project("id").fetchall()]
        assert index.select(condition).ids().tolist() == expected

    with connection:
        check()


@pytest.mark.parametrize(
    "expression",
    [
        (field("year") >= 2020) & ~field("seen"),
        field("text").isin(["alpha", "007"]) | field("score").is_null(),
        field("day") > date(2021, 1, 1),
        field("id") == "d7",
    ],
)
def test_an_expression_passes_the_rows_that_pyarrow_finds(index, expression):
    assert index.select(expression).ids().tolist() == TABLE.filter(expression)["id"].to_pylist()


@pytest.mark.parametrize(
    ("where", "passes"),
    [
        ({"text": "it's"}, lambda row: row["text"] == "it's"),
        (
            {"year": np.array([2001, 2002]), "seen": True},
            lambda r: r["year"] in (2001, 2002) and r["seen"],
        ),
        ({"year": [None, 2003.0]}, lambda row: row["year"] in (None, 2003)),
        ({"year": []}, lambda row: False),
        ({"tags": "b"}, lambda row: "b" in (row["tags"] or ())),
        ({"tags": {"a", "b"}}, lambda row: {"a", "b"} & set(row["tags"] or ())),
        ({"tags": None}, lambda row: row["tags"] is None),
        ({"day": str(ROWS[0]["day"])}, lambda row: row["day"] == ROWS[0]["day"]),
        ({"sent": ROWS[0]["sent"]}, lambda row: row["sent"] == ROWS[0]["sent"]),
        ({}, lambda row: True),
    ],
)
def test_a_dict_passes_the_rows_with_its_values(index, where, passes):
    expected = [row["id"] for row in TABLE.to_pylist() if passes(row)]
    assert index.select(where).ids().tolist() == expected


def test_conditions_that_look_alike_are_told_apart(index):
    long = [field("year").isin([*range(30), year, *range(30)]) for year in (2001, 2002)]
    found = [index.search(QUERIES[0], 1, where=own, fields="year").fields["year"] for own in long]
    assert np.concatenate(found).tolist() == [2001, 2002]
    index.search(QUERIES[0], where={"year": 1})
    with pytest.raises(InvalidInput, match="int64"):
        index.search(QUERIES[0], where={"year": True})


@pytest.mark.parametrize(
    ("where", "complaint"),
    [
        ("yaer > 1", "no field 'yaer'; choose from 'year', 'score'"),
        ({"yaer": 1}, "no field 'yaer'; choose from 'year', 'score'"),
        (field("yaer") > 1, "no field 'yaer'; choose from 'year', 'score'"),
        ("year", "true or false"),
        (field("year"), "true or false"),
        ("year >", "not a SQL condition"),
        ("", "not a SQL condition"),
        ("text::INT > 0", "Could not convert"),
        (field("text") > 1, "cannot be evaluated"),
        ({"year": "2020"}, "'year' is '2020', but the field has the type int64"),
        ({"year": {"$gt": 1}}, "write SQL"),
        (lambda row: True, "cannot be this function"),
        ("year > avg(year)", r"avg\(\)"),
        ("row_number() OVER () < 5", "window"),
        ("random() < 0.5", r"random\(\)"),
        ("day < current_date", "current_date"),
        ("sent < now()", r"now\(\)"),
        ("text IN (SELECT content FROM read_text('secret.txt'))", "subquery"),
        ("true FROM read_text('secret.txt')", "one condition"),
        ("true UNION SELECT false", "one condition"),
        ("#1 > 0", "number"),
        ("year = $1 -- 2020", r"cannot use \?"),
        ("text = '\ud800'", "cannot be evaluated"),
        ("true, false", "one condition"),
        ("true; COPY (SELECT 1) TO 'written.csv'", "not a SQL condition"),
    ],
)
def test_a_wrong_condition_is_refused(index, where, complaint):
    Path("secret.txt").write_text("alpha")
    with pytest.raises(InvalidInput, match=complaint):
        index.search(QUERIES[0], where=where)
    assert not Path("written.csv").exists()


def test_simple_comparisons_do_not_wait_for_the_database(index, monkeypatch):
    monkeypatch.setattr(duckdb.DuckDBPyConnection, "from_arrow", None)
    simple = "(year BETWEEN 2020 AND 2022 OR year IN (2023, 2024)) AND id <> 'x'"
    assert index.select(simple).ids().tolist() == IDS[RECENT].tolist()


def test_conditions_of_one_form_are_parsed_once(index, monkeypatch):
    form = "year >= {} AND id <> '{}'".format
    index.select(form(-5, "it''s"))
    monkeypatch.setattr(sql._Database, "parsed", None)
    assert index.select(form(2020, "$1 -- 7")).ids().tolist() == IDS[RECENT].tolist()


@pytest.mark.parametrize(
    "where",
    [
        "year >= 2_020 -- 7",
        "year >= 2020 /* it's 3 */ AND id <> 'x'",
        "year >= 20.2e2",
        "year -1 >= 2019",
        "year >= 2020 AND id <> E'\\' OR year > 0 --'",
        "year >= 2020 AND id <> $$' OR year > 0 --'$$",
        "year >= 2020 AND id <> 'd'\n'x'",
    ],
)
def test_what_only_looks_like_a_literal_is_left_to_the_database(index, where):
    assert index.select(where).ids().tolist() == IDS[RECENT].tolist()


def test_the_database_itself_can_open_no_file():
    Path("secret.txt").write_text("alpha")
    for statement in ("FROM read_text('secret.txt')", "SET enable_external_access = true"):
        with pytest.raises(InvalidInput, match=r"disabled|locked"), sql._database().cursor() as own:
            own.execute(statement)


def test_a_forked_child_evaluates_sql(index):
    def check():
        assert len(index.select("year + 1 > 2020")) == RECENT.sum()

    check()
    assert exit_code(start_child(check)) == 0


def test_filters_combine_in_every_form(index):
    only, exclude = np.arange(COUNT) % 3 > 0, np.isin(IDS, nearest(RECENT, 4))
    forms = [
        [(None, True), ("year >= 2020", RECENT), ("year < 3000", DATED)],
        [
            (None, True),
            (IDS[only], only),
            (index.select(only=IDS[only]), only),
            (["d1"], IDS == "d1"),
        ],
        [(None, True), (IDS[exclude], ~exclude), (index.select(only=IDS[exclude]), ~exclude)],
    ]
    for terms in itertools.product(*forms):
        given = dict(zip(("where", "only", "exclude"), (own for own, _ in terms), strict=True))
        passing = LIVE & terms[0][1] & terms[1][1] & terms[2][1]
        assert index.search(QUERIES[0], 7, recall=1, **given).ids.tolist() == nearest(passing, 7)
        assert len(index.select(**given)) == passing.sum()
    every = index.search(QUERIES[0], COUNT, where="year < 3000", exclude=IDS[:50])
    assert every.ids.tolist() == nearest(LIVE & DATED & (np.arange(COUNT) >= 50), COUNT)


def test_every_question_takes_a_condition(index):
    asked = {"where": "year >= 2020", "recall": 1}
    for hits, distances in zip(index.within(QUERIES, 3, **asked), DISTANCES, strict=True):
        assert set(hits.ids) == set(IDS[RECENT & (distances <= 3)])
    (found,) = index.near(QUERIES[0], 3, 1, **asked).ids
    assert found in IDS[RECENT & (DISTANCES[0] <= 3)]
    close = np.triu(cdist(POINTS[RECENT], POINTS[RECENT]) <= 1.5, 1)
    pairs = {pair for a, b, _ in index.pairs(1.5, **asked) for pair in zip(a, b, strict=True)}
    assert pairs == {tuple(IDS[RECENT][pair]) for pair in np.argwhere(close)} != set()
    kept = np.ones(RECENT.sum(), bool)
    for row in range(len(kept)):
        kept[row] = not (close[:, row] & kept).any()
    ((ids, _, keep, _),) = bigLSH.open(index.path).groups(1.5, **asked)
    assert (ids.tolist(), keep.tolist()) == (IDS[RECENT].tolist(), kept.tolist())


def test_hits_carry_their_fields(index):
    batch = index.search(QUERIES, 4, fields=["tags", "year", "day"])
    each = index.within(QUERIES, 2.5, fields="*")
    for hits in (batch, index.search(QUERIES[0], 4, fields="text"), *each):
        rows = [ROWS[int(own[1:])] for own in hits.ids.ravel()]
        table = pickle.loads(pickle.dumps(hits)).to_arrow()
        assert table["id"].to_pylist() == hits.ids.ravel().tolist()
        for name, values in hits.fields.items():
            assert values.shape == hits.ids.shape
            assert values.ravel().tolist() == table[name].to_pylist() == [r[name] for r in rows]
    assert batch.to_arrow().column_names == ["query", "id", "distance", "tags", "year", "day"]
    assert set(each[0].fields) == set(ROWS[0]) and sum(map(len, each)) > 5
    assert index.search(QUERIES[0], where="year > 0", fields="year").fields["year"].dtype == int
    assert index.search(QUERIES, where="false", fields="year").fields["year"].shape == (5, 0)
    with pytest.raises(InvalidInput, match="no field 'txt'; choose from 'text'"):
        index.search(QUERIES, fields="txt")


def test_a_result_prints_as_a_table():
    fields = {"distance": ["far\naway", "x" * 99]}
    hits = bigLSH.build([[0.0], [1.5]], "i", fields=fields).search([0.0], fields="*")
    assert repr(hits).splitlines() == [
        "Result: 2 neighbours, exact",
        "id  distance  distance",
        " 0         0  far away",
        " 1       1.5  " + "x" * 45 + "...",
    ]
    assert hits.to_arrow().column_names == ["id", "distance", "fields.distance"]


@pytest.mark.parametrize("recall", [1, 0.999])
def test_each_query_has_its_own_exclusions(index, recall):
    seen = [[*nearest(LIVE, 2 * query, query), "unknown"] for query in range(5)]
    hits = index.search(QUERIES, 3, exclude_each=seen, recall=recall)
    within = index.within(QUERIES, 9, exclude_each=seen, recall=1)  # more hits than first fit
    for query, own in enumerate(seen):
        passing = LIVE & ~np.isin(IDS, own)
        assert hits.ids[query].tolist() == nearest(passing, 3, query)
        assert set(within[query].ids) == set(IDS[passing & (DISTANCES[query] <= 9)])
    assert index.search(QUERIES[4], 3, exclude_each=seen[4], recall=1).ids[0] == hits.ids[4, 0]
    with pytest.raises(InvalidInput, match="4 lists for 5 queries"):
        index.search(QUERIES, exclude_each=seen[:4])


def test_a_query_with_too_few_rows_left_is_padded(index):
    asked = {"only": ["d1", "d2"], "fields": "seen"}
    hits = index.search(POINTS[1:3], 5, exclude_each=[["d1"], []], **asked)
    assert hits.ids.tolist() == [["d2", None], ["d2", "d1"]]
    assert hits.distances[0, 1] == np.inf and hits.fields["seen"][0, 1] is None
    assert hits.to_arrow()["query"].to_pylist() == [0, 1, 1]
    assert index.search(POINTS[1:3], 5, exclude_each=[["d1"], ["d2"]], **asked).ids.shape == (2, 1)


@pytest.fixture
def evaluated(monkeypatch):
    """The rows that each evaluation of a condition covered."""
    real, counts = criteria.Where._blocks, []

    def blocks(*arguments):
        for start, flags in real(*arguments):
            counts.append(len(flags))
            yield start, flags

    monkeypatch.setattr(criteria.Where, "_blocks", blocks)
    return counts


def test_a_subset_follows_commits_and_evaluates_only_new_rows(evaluated):
    bigLSH.build(POINTS[:800], "i", ids=IDS[:800], fields={"n": range(800)})
    index = bigLSH.open("i", "r+")
    chosen = index.select("n % 100 = 0", only=IDS[100:], exclude=["d200", "d900"])
    named = index.select(only=["d5", "d800"])
    for _ in range(3):
        assert len(index.search(QUERIES[0], only=chosen)) == 6
        assert len(index.search(QUERIES[0], where="n < 3")) == 3
    index.add(POINTS[800:901], IDS[800:901], fields={"n": range(800, 901)})
    index.delete(["d300"])
    index.update(["d400", "d401"], {"n": [1, 100]})
    expected = ["d100", "d500", "d600", "d700", "d800", "d401"]
    assert chosen.ids().tolist() == expected and named.ids().tolist() == ["d5", "d800"]
    assert evaluated == [800, 800, 103]
    index.compact()
    assert pickle.loads(pickle.dumps(chosen)).ids().tolist() == chosen.ids().tolist() == expected
    bigLSH.build(POINTS[:902], "i", ids=IDS[:902], fields={"n": range(1, 903)}, overwrite=True)
    assert chosen.ids().tolist() == IDS[199:902:100].tolist()
    assert index.delete(chosen, where="n > 500") == 4
    assert len(chosen) == 4
    for nothing in (None, {}):
        with pytest.raises(InvalidInput, match="what to delete"):
            index.delete(where=nothing)


def test_a_timeout_stops_the_resolving_of_a_filter(index, evaluated, monkeypatch):
    monkeypatch.setattr(criteria, "_TIMED_IDS", 100)
    monkeypatch.setattr(criteria, "_ID_ROWS", 100)
    asked = {"where": "year > 2019.5", "timeout": 0}
    hits = index.search(QUERIES[0], 3, **asked)
    (known,) = evaluated
    assert known < COUNT and hits.promise == "gave_up"
    assert hits.ids.tolist() == nearest(RECENT & (np.arange(COUNT) < known), 3)
    # Each call goes on from where the last one stopped.
    promises = [index.search(QUERIES[0], 3, **asked).promise for _ in range(COUNT // known + 1)]
    assert promises[-1] == "exact" and sum(evaluated) < COUNT + 8 * len(evaluated)
    odd = np.arange(COUNT) % 2 == 1
    for filter_, first in (({"only": IDS[odd]}, 200), ({"exclude": IDS[~odd][::-1]}, 100)):
        hits = index.search(QUERIES, 3, timeout=0, **filter_)
        assert set(hits.promise) == {"gave_up"}
        assert hits.ids[0].tolist() == nearest(LIVE & odd & (np.arange(COUNT) < first), 3)
        assert len(index.search(QUERIES[0], 300, timeout=0, **filter_)) == 300


@pytest.mark.parametrize("where", [None, "year >= 2020"])
def test_a_timeout_stops_the_lookup_of_each_querys_list(index, monkeypatch, where):
    monkeypatch.setattr(criteria, "_TIMED_IDS", 100)
    monkeypatch.setattr(narrowing, "_CHECKED_ROWS", 47)
    index.search(QUERIES[0], where=where)
    first = np.flatnonzero(RECENT if where else LIVE)[:50]
    checked = np.isin(np.arange(COUNT), first)
    seen = [[*IDS[-300:], *nearest(checked, 2, query)] for query in range(5)]
    hits = index.search(QUERIES, 3, where=where, exclude_each=seen, timeout=0)
    assert set(hits.promise) == {"gave_up"}
    assert hits.ids.tolist() == [nearest(checked, 5, query)[2:] for query in range(5)]
    timed, whole = (
        index.search(QUERIES, 3, where=where, exclude_each=seen, timeout=own) for own in (99, None)
    )
    assert timed.ids.tolist() == whole.ids.tolist() and timed.promise == whole.promise


def test_another_indexs_subset_stands_for_its_ids(index):
    bigLSH.build(POINTS[:3], "i", ids=["d1", "d11", "other"])
    own = bigLSH.open("i", "r+")
    assert own.search(QUERIES[0], only=index.select("year > 0 OR true")).ids.tolist() == ["d1"]
    assert own.delete(index.select()) == 1
    assert own.select().ids().tolist() == ["d11", "other"]


def test_long_conditions_count_against_memory(index):
    own = bigLSH.open(index.path, memory="16MB")
    for first in range(8):
        own.search(QUERIES[0], where={"year": range(10_000 + first, 16_000)})
    assert len(own._asking.narrowing._kept) == 2


def test_the_recall_holds_at_any_selectivity_and_few_rows_are_just_scanned():
    rng, count = np.random.default_rng(0), 60_000
    made = rng.standard_normal((count + 100, 12)) @ rng.standard_normal((12, 64))
    points, queries = np.float32(made[:count]), np.float32(made[count:])
    shares = {"anywhere": rng.random(count), "aside": points[:, 0].argsort().argsort() / count}
    index, distances = bigLSH.build(points, "i", fields=shares), cdist(queries, points)
    for name, share in itertools.product(shares, (0.001, 0.05, 0.25, 0.6)):
        passing = shares[name] < share
        hits = index.search(queries, where=f"{name} < {share}", recall=0.9)
        tenth = np.partition(distances[:, passing], 9, axis=1)[:, 9:10]
        assert passing[hits.ids].all()
        assert (hits.distances <= tenth * (1 + 1e-9)).mean() >= 0.88, (name, share)
        if share <= 0.05:
            assert set(hits.stats.fetched) == {passing.sum()} and not hits.stats.postings.any()
        else:
            assert hits.promise.count("measured") > 30, (name, share)
