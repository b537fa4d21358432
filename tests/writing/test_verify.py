"""A writer's bug is sealed with good checksums. Only hashing the rows again can find it."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from store.faulty_disk import unsynced
from store.specimens import FAMILIES, contents, names, points_for, released_copy

import bigLSH
from bigLSH.errors import Damaged
from bigLSH.writing import segments

ROWS, ROW = 3000, 77


@pytest.fixture(autouse=True)
def _without_syncs():
    with unsynced():
        yield


@contextmanager
def writing_with(role, change):
    """`change` takes what goes into a segment of this role, and gives what goes there instead."""
    extend = segments.extend

    def changed(draft, content, job):
        extend(draft, change(content) if content.role == role else content, job)

    with patch.object(segments, "extend", changed):
        yield


def misfiling(role, fault):
    """`fault` changes the keys of a segment's first rows, which are (tables or copies, rows)."""

    def change(content):
        def hash_rows(rows):
            hashed = content.hash(rows)
            if rows.start in (0, 40_000):
                hashed = hashed._replace(keys=hashed.keys.astype(np.int64))
                fault(hashed.keys)
            return hashed

        return replace(content, hash=hash_rows)

    return writing_with(role, change)


def one_row_elsewhere(keys):
    others = (keys[:, None] != keys[:, ROW, None]).all(axis=(0, 1)) & (keys >= 0).all(axis=0)
    keys[:, ROW] = keys[:, others][:, 0]


def one_row_left_out(keys):
    keys[:, ROW] = -1


def many_rows_elsewhere_in_one_table(keys):
    keys[-1, :150] = np.roll(keys[0, :150], 1)


FAULTS = [one_row_elsewhere, one_row_left_out, many_rows_elsewhere_in_one_table]


def assert_found_and_mended(folder, words):
    index, held = bigLSH.open(folder, "r+"), contents(folder)
    index.backup(folder.with_name("copy"))  # which checks every checksum
    with pytest.raises(Damaged, match=rf"{words}.*biglsh compact"):
        index.verify()
    index.compact()
    assert index.verify()["rows"] == len(held) and contents(folder) == held


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("family", ["learned", "e2lsh", "minhash", "ids"])
def test_rows_under_the_wrong_keys_are_found(tmp_path, family, fault):
    role, family = ("id_table", "bitsampling") if family == "ids" else ("tables", family)
    with misfiling(role, fault):
        options = FAMILIES[family] | {"ids": names(0, ROWS)}
        bigLSH.build(points_for(family, ROWS), tmp_path / "index", **options)
    row = r"\d+" if fault is FAULTS[-1] else ROW
    assert_found_and_mended(tmp_path / "index", rf"{role}-\d+\.lmdb does not file row {row} ")


def test_a_row_under_the_wrong_key_is_found_in_the_learned_records_of_format_1(tmp_path):
    index = bigLSH.open(released_copy("format-1/learned-euclidean", tmp_path), "r+")
    with misfiling("tables", one_row_elsewhere):
        index.add(index.get(range(200)))
    assert index.info()["format_version"] == 1
    with pytest.raises(Damaged, match=f"does not file row {40_000 + ROW} "):
        index.verify()


def test_a_row_that_another_processor_rounded_into_the_next_cell_passes(tmp_path):
    def in_one_table(keys):
        keys[0, ROW] += 1

    with misfiling("tables", in_one_table):
        index = bigLSH.build(points_for("e2lsh", ROWS), tmp_path / "index", **FAMILIES["e2lsh"])
    assert index.verify()["rows"] == ROWS


@pytest.mark.parametrize("fault", ["filed too early", "filed too late", "out of order"])
def test_postings_that_a_lookup_would_pass_over_are_found(tmp_path, fault):
    def change(content):
        def records(blocks, rows, page):
            ((postings, payloads),) = blocks
            if fault == "out of order":
                postings[[5, 9]] = postings[[9, 5]]
            (key, first), second, *rest = content.codec.records([(postings, payloads)], rows, page)
            wrong = {"filed too early": postings[5], "filed too late": second[0] - 1}
            return [(int(wrong.get(fault, key)), first), second, *rest]

        return replace(content, records=records)

    with writing_with("id_table", change):
        bigLSH.build(np.ones((ROWS, 1)), tmp_path / "index", ids=names(0, ROWS), recall=1)
    assert_found_and_mended(tmp_path / "index", r"id_table-\d+\.lmdb does not file row")
