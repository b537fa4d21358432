import re
import shlex
from pathlib import Path

import numpy as np
from reference import folded

from bigLSH.cli import main

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.S)


def test_the_python_examples_print_what_they_say(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks("python"))
    exec(code, {})
    said = re.findall(r"print\(.*\)  # (.*)", code)
    assert len(said) == 3
    assert capsys.readouterr().out.splitlines() == said


def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("embeddings.npy", folded(3000))
    np.save("queries.npy", folded(20, seed=1))
    Path("corpus.txt").write_text("the quick brown fox\nthe quick brown fox!\nsomething else\n")
    for line in "".join(blocks("console")).splitlines():
        assert not main(shlex.split(line)[2:]), line
    assert len(Path("answers.csv").read_text().splitlines()) == 1 + 20 * 10
    assert Path("unique.txt").read_text() == "the quick brown fox\nsomething else\n"


def test_every_link_between_pages_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
