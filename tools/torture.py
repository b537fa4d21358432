"""Kill a real writer at random moments, beside live readers that check every answer.

    python tools/torture.py FOLDER --kills 200

Change n is a function of n, so every process can work out what each commit must hold. The run
fails if an acknowledged change is lost, or an answer fits no commit that was current meanwhile.
"""

import argparse
import multiprocessing
import os
import random
import signal
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import bigLSH

_SMALL = ("add", "delete", "upsert", "update", "add", "upsert", "delete", "update")
# Enough small changes come together for upkeep to fall due, and to end.
KINDS = (*_SMALL, "compact", *_SMALL * 5, "rebuild")
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
ABSENT = -1
POINT, FIELDS = range(2)
PROCESSES = multiprocessing.get_context("fork")  # a child starts with the kernels loaded


class History:
    """State n gives, for each id, the changes that last wrote its POINT and its FIELDS."""

    def __init__(self, rows: int, seed: int) -> None:
        rng, self.seed = np.random.default_rng(seed), seed
        self.places = rng.standard_normal((2 * rows, 3)) @ rng.standard_normal((3, 15))
        first = np.where(np.arange(2 * rows) < rows, 0, ABSENT).astype(np.int32)
        self._states = [np.array([first, first])]

    def points(self, ids: np.ndarray, versions: Any) -> np.ndarray:
        stamps = np.broadcast_to(versions, ids.shape)[..., None] / 2**16
        # Now and then a run of changes crowds one spot, whose buckets must then be split.
        turns = np.broadcast_to(versions, ids.shape) // len(_SMALL)
        crowded = self.places[turns % len(self.places)] + self.places[ids] / 8
        places = np.where(turns[..., None] % 3 == 1, crowded, self.places[ids])
        return np.concatenate([places, stamps], axis=-1).astype(np.float32)

    def fields(self, ids: np.ndarray, versions: Any) -> dict[str, list[Any]]:
        numbers = (ids * 2**16 + versions).ravel().tolist()
        return {"number": numbers, "text": [f"{own:x}" if own % 5 else None for own in numbers]}

    def change(self, number: int) -> tuple[str, np.ndarray]:
        """Its kind, and the ids that it writes or deletes."""
        kind, live = KINDS[number % len(KINDS)], self.state(number - 1)[POINT] != ABSENT
        rng = np.random.default_rng([self.seed, number])
        among = {"add": ~live, "delete": live, "update": live}.get(kind, np.ones_like(live))
        count = len(live) // 2 if kind == "rebuild" else rng.choice([1, 40, 200, 700, 700])
        return kind, rng.permutation(np.flatnonzero(among))[: min(count, among.sum() // 2 + 1)]

    def state(self, number: int) -> np.ndarray:
        while len(self._states) <= number:
            made, state = len(self._states), self._states[-1].copy()
            kind, ids = self.change(made)
            if kind == "rebuild":
                state[:] = ABSENT
            if kind != "compact":
                written = FIELDS if kind == "update" else POINT
                state[written:, ids] = ABSENT if kind == "delete" else made
            self._states.append(state)
        return self._states[number]

    def is_held(self, number: int, blocks: list[tuple[np.ndarray, np.ndarray]]) -> bool:
        ids, points = map(np.concatenate, zip(*blocks, strict=True))
        state = self.state(number)[POINT]
        same_ids = np.array_equal(np.sort(ids), np.flatnonzero(state != ABSENT))
        return same_ids and np.array_equal(points, self.points(ids, state[ids]))

    def has_fields(self, number: int, table: Any) -> bool:
        state, found = self.state(number)[FIELDS], table.sort_by("id").to_pydict()
        ids = np.flatnonzero(state != ABSENT)
        return found == {"id": ids.tolist(), **self.fields(ids, state[ids])}

    def is_answer(self, number: int, asked: np.ndarray, queries: np.ndarray, hits: Any) -> bool:
        """Live, distinct rows at their true distances, and each stored query finds itself."""
        state, of_fields = self.state(number)
        fields = self.fields(hits.ids, of_fields[hits.ids])
        gaps = self.points(hits.ids, state[hits.ids]).astype(float) - queries[:, None]
        stored = (self.points(asked, state[asked]) == queries).all(axis=1)
        return bool(
            (state[hits.ids] != ABSENT).all()
            and np.diff(np.sort(hits.ids)).all()
            and np.allclose(hits.distances, np.linalg.norm(gaps, axis=2), 1e-6, 0)
            and (hits.ids[stored, 0] == asked[stored]).all()
            and hits.to_arrow().select(list(fields)).to_pydict() == fields
        )


class Trial:
    def __init__(self, folder: Path, history: History, options: dict[str, Any]) -> None:
        self.folder, self.history, self.options = folder, history, options
        self.acknowledged, self.writing, self.answers = (PROCESSES.RawValue("q") for _ in range(3))
        ids = np.flatnonzero(history.state(0)[POINT] != ABSENT)
        fields = history.fields(ids, 0)
        self.index = bigLSH.build(history.points(ids, 0), folder, fields=fields, **options)

    def write_next(self) -> str:
        number = self.writing.value = self.acknowledged.value + 1
        kind, ids = self.history.change(number)
        points, index = self.history.points(ids, number), bigLSH.open(self.folder, "r+", threads=2)
        fields = self.history.fields(ids, number)
        {
            "add": lambda: index.add(points, ids, fields=fields),
            "upsert": lambda: index.upsert(points, ids, fields=fields),
            "update": lambda: index.update(ids, fields),
            "delete": lambda: index.delete(ids),
            "compact": index.compact,
            "rebuild": lambda: bigLSH.build(
                points, self.folder, ids=ids, fields=fields, overwrite=True, **self.options
            ),
        }[kind]()
        self.acknowledged.value = number
        return kind

    def write(self) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            while True:
                self.write_next()

    def read_once(self, rng: np.random.Generator) -> None:
        first = self.acknowledged.value
        asked = rng.integers(len(self.history.places), size=16)
        queries = self.history.points(asked, self.history.state(first)[POINT, asked].clip(0))
        hits, blocks = self.index.search(queries, 5, fields="*"), list(self.index.items())
        table = self.index.read(self.index.select())
        current = range(first, self.acknowledged.value + 2)
        if not any(self.history.is_answer(number, asked, queries, hits) for number in current):
            raise SystemExit(f"an answer fits none of the commits {current}")
        if not any(self.history.is_held(number, blocks) for number in current):
            raise SystemExit(f"the rows read are those of none of the commits {current}")
        if not any(self.history.has_fields(number, table) for number in current):
            raise SystemExit(f"the fields read are those of none of the commits {current}")
        self.answers.value += len(asked)

    def read(self) -> None:
        rng = np.random.default_rng()
        while True:
            self.read_once(rng)
            time.sleep(0.1)

    def recover(self) -> list[str]:
        """The change under way happened wholly or not at all. Tell what upkeep is unfinished."""
        index, last = bigLSH.open(self.folder), self.acknowledged.value
        index.verify()
        blocks, table = list(index.items()), index.read(index.select())
        for number in (last + 1, last):
            if self.history.is_held(number, blocks) and self.history.has_fields(number, table):
                self.acknowledged.value = number
                return list(index.info()["upkeep_owed"])
        raise SystemExit(f"change {last} was acknowledged, and the index does not hold it")


def started(work: Callable[[], None]) -> Any:
    process = PROCESSES.Process(target=work, daemon=True)
    process.start()
    return process


def torture(trial: Trial, kills: int, rng: random.Random) -> tuple[Counter[str], Counter[str]]:
    """The kills by the kind of change, and by the upkeep that they left unfinished."""
    seconds, interrupted, owed = defaultdict[str, list[float]](list), Counter[str](), Counter[str]()
    for _ in KINDS:
        start = time.monotonic()
        kind = trial.write_next()
        seconds[kind].append(time.monotonic() - start)
    trial.read_once(np.random.default_rng(0))
    readers = [started(trial.read) for _ in range(2)]
    for kill in range(kills):
        target, trial.writing.value = trial.acknowledged.value + rng.choice([1, 2, 2]), 0
        writer, sent = started(trial.write), rng.choice(SIGNALS)
        while trial.writing.value < target and writer.is_alive():
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 1.5 * rng.choice(seconds[KINDS[target % len(KINDS)]])))
        if not writer.is_alive():
            raise SystemExit("the writer failed by itself")
        while writer.is_alive():  # Python drops an interrupt that lands in a finaliser
            os.kill(writer.pid, sent)
            writer.join(5)
        interrupted[KINDS[trial.writing.value % len(KINDS)]] += 1
        owed.update(trial.recover())
        if not all(reader.is_alive() for reader in readers):
            raise SystemExit("a reader failed")
        if kill % 10 == 9:
            readers.pop(0).kill()
            readers.append(started(trial.read))
    return interrupted, owed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where a temporary index goes: the disk to test")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--family", choices=["learned", "e2lsh"], default="learned")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.folder) as home:
        options = {"family": given.family, "progress": False}
        trial = Trial(Path(home, "index"), History(given.rows, given.seed), options)
        try:
            interrupted, owed = torture(trial, given.kills, random.Random(given.seed))
        finally:
            for child in PROCESSES.active_children():  # before their folder is removed
                child.kill()
                child.join()
    kinds = ", ".join(f"{count} in {kind}" for kind, count in sorted(interrupted.items()))
    print(
        f"{given.kills} kills ({kinds}), with upkeep owed: {dict(owed)}; "
        f"{trial.acknowledged.value} changes, none lost; {trial.answers.value} answers, none wrong"
    )


if __name__ == "__main__":
    main()
