import pytest
from store.faulty_disk import unsynced


@pytest.fixture(autouse=True)
def _in_own_folder_without_syncs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with unsynced():
        yield
