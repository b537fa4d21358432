"""Following an index's commits, without ever waiting for its writer."""

from pathlib import Path

from bigLSH.errors import Damaged
from bigLSH.searching.view import View
from bigLSH.searching.workspace import hand_over
from bigLSH.store.manifest import Manifest
from bigLSH.store.snapshot import Commit, Snapshot, load_latest
from bigLSH.store.tombstones import Tombstones


class Reader:
    """Safe across threads and forks, because it holds no lock: its state is swapped whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._commit = load_latest(folder, lambda commit: commit)
        self.tombstones, self.tried = Tombstones(), dict[str, Snapshot]()  # also for its writes
        self._viewed: tuple[Commit, View] | None = None

    def manifest(self) -> Manifest:
        commit = self._commit
        if not commit.is_current():
            commit = self._commit = load_latest(self.folder, lambda commit: commit)
            self._forget_ended_trials(commit.manifest)
            viewed = self._viewed
            # A view is kept to lend its maps to the next, but it also holds their disk space.
            if viewed and _points_name(viewed[0].manifest) != _points_name(commit.manifest):
                self._viewed = None
        return commit.manifest

    def view(self) -> View:
        viewed = self._viewed
        if viewed is None or not viewed[0].is_current():
            viewed = self._viewed = load_latest(self.folder, self._load, self._commit)
            self._commit = viewed[0]
            self._forget_ended_trials(viewed[0].manifest)
        return viewed[1]

    def _forget_ended_trials(self, manifest: Manifest) -> None:
        """Another writer may have removed their files."""
        for kind, snapshot in self.tried.copy().items():
            if not snapshot.manifest.files() <= manifest.files():
                self.tried.pop(kind, None)

    def _load(self, commit: Commit) -> tuple[Commit, View]:
        viewed = self._viewed
        earlier, lender = (viewed[1], viewed[1].snapshot) if viewed else (None, None)
        snapshot = Snapshot(self.folder, commit.manifest, lender, tombstones=self.tombstones)
        view = View(snapshot, earlier)
        try:
            view.pin()
            view.fields.pin()
            if earlier and earlier.lineage is view.lineage:
                hand_over(earlier, view)
        except Damaged:
            # Intact points stay readable; whatever needs the damaged part raises again.
            if not commit.is_current():
                raise
        snapshot.return_loans()
        return commit, view


class PinnedReader(Reader):
    """Stays at the commit that another has now."""

    def __init__(self, reader: Reader) -> None:
        vars(self).update(vars(reader))
        self._view = reader.view()

    def manifest(self) -> Manifest:
        return self._view.manifest

    def view(self) -> View:
        return self._view


def _points_name(manifest: Manifest) -> str | None:
    return manifest.columns["points"].name if "points" in manifest.columns else None
