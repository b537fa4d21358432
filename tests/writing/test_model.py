"""Any series of changes, against a dict and a brute-force search."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from store.faulty_disk import small_slices, unsynced
from store.specimens import FAMILIES, leftovers, manifest_of, points_for, upkeep_of

import bigLSH

SIZES = st.sampled_from([140, 1, 400, 30, 1100])
SEEDS = st.integers(0, 2**16)


def distances(family, query, points):
    if family == "minhash":
        return [1 - len(query & point) / len(query | point) for point in points]
    gaps = np.reshape(list(points), (-1, len(query))) - query.astype(float)
    return np.linalg.norm(gaps, 1 if family == "bitsampling" else 2, axis=1)


class Changes(RuleBasedStateMachine):
    def __init__(self, family, text, seen):
        super().__init__()
        self.family, self.text, self.seen = family, text, seen
        self.folder = Path(tempfile.mkdtemp()) / "index"
        self.model, self.gone, self.next_id, self.batches = {}, [], 0, 0
        self.fields, self.subset, self.is_crowding = {}, None, False

    def teardown(self):
        shutil.rmtree(self.folder.parent)

    def fresh_points(self, count):
        self.batches += 1
        points = points_for(self.family, count, seed=self.batches)
        return points[0] + points / 10 if self.is_crowding else points

    def fresh_ids(self, count):
        numbers = range(self.next_id + 3, self.next_id + 3 + 2 * count, 2)
        self.next_id = numbers[-1] + 1
        return [f"n°{number}" for number in numbers] if self.text else list(numbers)

    def fresh_fields(self, ids):
        """A batch lacks one field or another, and has nulls."""
        rows = [
            {"n": place % 5 or None, "text": f"{own}", "tags": ["a", "b"][: place % 3]}
            for place, own in enumerate(ids)
        ]
        lacking = ["tags", "text", None][self.batches % 3]
        rows = [{name: own for name, own in row.items() if name != lacking} for row in rows]
        self.fields.update(zip(ids, rows, strict=True))
        return rows

    def passing(self, n):
        return [own for own in self.model if self.fields[own].get("n") == n]

    def some(self, count, seed):
        own = list(self.model)
        return [own[i] for i in np.random.default_rng(seed).permutation(len(own))[:count]]

    def forget(self, ids):
        self.gone += [own for own in ids if self.model.pop(own, None) is not None]

    @initialize(count=SIZES)
    def start(self, count):
        self.rebuild(count)
        self.writer, self.reader = bigLSH.open(self.folder, "r+"), bigLSH.open(self.folder)
        self.subset = self.reader.select("n = 2")

    @rule(count=SIZES)
    def rebuild(self, count):
        points, self.next_id, self.gone = self.fresh_points(count), count, []
        ids = self.fresh_ids(count) if self.text else None
        options = {"fields": self.fresh_fields(ids or range(count)), **FAMILIES[self.family]}
        bigLSH.build(points, self.folder, ids=ids, overwrite=True, **options)
        self.model = dict(zip(ids or range(count), points, strict=True))

    @rule(counts=st.lists(SIZES, min_size=1, max_size=3), automatic=st.booleans())
    def add(self, counts, automatic):
        for count in counts:
            points, before = self.fresh_points(count), manifest_of(self.folder)
            if automatic and not self.text:
                ids, given = list(range(self.next_id, self.next_id + count)), None
                self.next_id += count
            else:
                ids = given = self.fresh_ids(count)
            assert self.writer.add(points, given, fields=self.fresh_fields(ids)).tolist() == ids
            self.model.update(zip(ids, points, strict=True))
            after = manifest_of(self.folder)
            replanned = bool(before["plan"]) and before["planned_rows"] != after["planned_rows"]
            replaced = any(segment not in after["tables"] for segment in before["tables"])
            self.seen.update(replans=replanned, merges=replaced and not replanned)
            self.seen.update(segments=len(after["tables"]) > 1)

    @precondition(lambda self: self.family == "learned")
    @rule(count=SIZES)
    def crowd(self, count):
        self.is_crowding = True
        self.add([count], automatic=False)
        self.is_crowding = False
        self.seen.update(splits="rebalanced_changes" in manifest_of(self.folder))

    @rule(count=SIZES, seed=SEEDS)
    def upsert(self, count, seed):
        revived = [own for own in self.gone[-1:] if own not in self.model]
        ids = self.some(count // 2, seed) + revived + self.fresh_ids(count // 2 + 1)
        points, removed = self.fresh_points(len(ids)), self.some(5, seed + 1)
        self.writer.upsert(points, ids, delete=removed, fields=self.fresh_fields(ids))
        self.forget(removed + ids)
        self.model.update(zip(ids, points, strict=True))

    @rule(count=SIZES, seed=SEEDS)
    def delete(self, count, seed):
        ids = self.some(count, seed) + self.gone[:3]
        assert self.writer.delete(ids + ids[:2]) == len(self.model.keys() & set(ids))
        self.forget(ids)

    @rule(count=SIZES, seed=SEEDS)
    def update(self, count, seed):
        ids = self.some(count, seed)
        assert self.writer.update(ids, {"n": seed % 5}) == len(ids)
        for own in ids:
            self.model[own] = self.model.pop(own)
            self.fields[own] = self.fields[own] | {"n": seed % 5}

    @rule(writes=st.sampled_from([6, 2]), seed=SEEDS)
    def trickle(self, writes, seed):
        """Writes that are too small to do all the upkeep that they call for."""
        for turn in range(seed, seed + writes):
            count, before = max(1, len(self.model) // 16), upkeep_of(self.folder)
            [self.update, self.upsert, self.delete][turn % 3](count, turn)
            after = upkeep_of(self.folder)
            self.seen.update(after)
            self.seen.update(switches="renewal" in str(before) and "renewal" not in str(after))

    @rule(n=st.integers(1, 4))
    def delete_where(self, n):
        assert self.writer.delete(where={"n": n}) == len(self.passing(n))
        self.forget(self.passing(n))

    @rule(seed=SEEDS)
    def add_a_taken_id(self, seed):
        for own in self.some(1, seed):
            with pytest.raises(bigLSH.Error, match="use upsert"):
                self.writer.add(self.fresh_points(1), [own])

    @rule()
    def compact(self):
        self.writer.compact()
        assert self.reader.info()["deleted_rows"] == 0

    @invariant()
    def holds_what_the_model_holds(self):
        assert len(self.reader) == self.reader.verify()["rows"] == len(self.model)
        assert [own for ids, _ in self.reader.items() for own in ids] == list(self.model)
        assert not leftovers(self.folder)
        for own in {*self.gone[-3:]} - self.model.keys():
            with pytest.raises(KeyError):
                self.reader.get(own)
        for own in self.some(6, self.batches) + list(self.model)[-1:]:
            point, stored = self.model[own], self.reader.get(own)
            assert set(stored) == point if self.family == "minhash" else (stored == point).all()
            hits = self.reader.within(point, 1e-9)
            assert hits.ids.tolist() == [own]
            self.seen.update(hashed=hits.promise != "exact")

    @invariant()
    def holds_the_fields_of_the_model(self):
        assert self.subset.ids().tolist() == self.passing(2)
        for row in self.reader.read(self.some(50, self.batches)).to_pylist():
            stored = self.fields[row.pop("id")]
            assert row == dict.fromkeys(row) | stored

    @invariant()
    def searches_as_brute_force_does(self):
        query = points_for(self.family, 1, seed=max(1, self.batches - 1))[0]
        true = dict(
            zip(self.model, distances(self.family, query, self.model.values()), strict=True)
        )
        exact, hashed = self.reader.search(query, 5, recall=1), self.reader.search(query, 5)
        assert exact.distances.tolist() == pytest.approx(sorted(true.values())[:5])
        for hits in (exact, hashed):
            assert len(set(hits.ids)) == min(5, len(true))
            assert hits.distances.tolist() == pytest.approx([true[own] for own in hits.ids])


@pytest.mark.parametrize(
    ("family", "text"),
    [("learned", False), ("e2lsh", True), ("bitsampling", False), ("minhash", True)],
)
def test_an_index_behaves_like_a_dict(family, text):
    seen = Counter()
    quick = settings(
        max_examples=4,
        stateful_step_count=10,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )

    def walk_through_growth():
        """Whatever Hypothesis draws, each of the ways in which tables change is met."""
        machine = Changes(family, text, seen)
        machine.start(1100)
        for count in (140, 140, 1100):
            machine.add([count], automatic=True)
            machine.holds_what_the_model_holds()
            machine.searches_as_brute_force_does()
        if family == "learned":
            machine.crowd(400)
            machine.holds_what_the_model_holds()
            assert seen["splits"]
        for change in (lambda: machine.update(140, 2), lambda: machine.delete_where(1)):
            change()
            machine.holds_the_fields_of_the_model()
        while not seen["switches"]:
            machine.trickle(3, machine.batches)
            machine.holds_what_the_model_holds()
            machine.holds_the_fields_of_the_model()
            machine.searches_as_brute_force_does()
        machine.teardown()

    with unsynced(), small_slices():
        walk_through_growth()
        run_state_machine_as_test(lambda: Changes(family, text, seen), settings=quick)
    assert all(seen[event] for event in ("segments", "merges", "replans", "hashed"))
