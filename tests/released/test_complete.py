from pathlib import Path

from bigLSH.families import FAMILIES
from bigLSH.store.manifest import FORMAT_VERSION


def test_the_current_format_has_an_index_of_each_family():
    contents = Path(__file__).parent.glob(f"format-{FORMAT_VERSION}/*.json")
    assert {path.stem for path in contents} == set(FAMILIES)
