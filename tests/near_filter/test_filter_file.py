import errno

import numpy as np
import pytest

import bigLSH
from bigLSH import NearFilter, atomic
from bigLSH.errors import AlreadyExists, Damaged, InvalidInput, NotFound, StorageError
from bigLSH.store import disk


def small(radius=0.1):
    return NearFilter.build(np.eye(2), radius=radius, c=20)


def test_a_filter_is_overwritten_only_when_asked(tmp_path):
    path = tmp_path / "filter"
    small().save(path)
    with pytest.raises(AlreadyExists, match="overwrite=True"):
        small(0.2).save(path)
    assert NearFilter.load(path).info() == small().info()
    small(0.2).save(path, overwrite=True)
    assert NearFilter.load(path).info()["radius"] == 0.2


def test_other_files_and_folders_are_never_overwritten_or_loaded(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    for path in (notes, tmp_path):
        with pytest.raises(AlreadyExists, match="not a filter"):
            small().save(path, overwrite=True)
        with pytest.raises(InvalidInput, match="not a filter"):
            NearFilter.load(path)
    assert notes.read_text() == "mine"
    with pytest.raises(NotFound):
        NearFilter.load(tmp_path / "absent")


@pytest.mark.parametrize("step", ["write", "sync", "rename"])
def test_a_failed_save_leaves_the_old_filter_and_nothing_else(tmp_path, monkeypatch, step):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "filter"
    small().save(path)
    monkeypatch.setattr(disk if step == "write" else atomic, step, full)
    with pytest.raises(StorageError, match="free some space"):
        small(0.2).save(path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and NearFilter.load(path).info()["radius"] == 0.1


def test_a_changed_byte_or_a_cut_is_noticed_anywhere(tmp_path):
    path = tmp_path / "filter"
    small().save(path)
    whole = path.read_bytes()
    for place in (*range(40), *range(40, len(whole), 13), len(whole) - 1):
        for data in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            path.write_bytes(data)
            with pytest.raises(Damaged if place >= 20 else bigLSH.Error):
                NearFilter.load(path)


def test_a_newer_format_is_refused_by_name(tmp_path):
    path = tmp_path / "filter"
    small().save(path)
    whole = path.read_bytes()
    path.write_bytes(whole[:16] + bytes([2]) + whole[17:])
    with pytest.raises(InvalidInput, match=r"format version 2.*upgrade"):
        NearFilter.load(path)
