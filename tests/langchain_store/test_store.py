import re
from datetime import date
from pathlib import Path

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from store.faulty_disk import unsynced

import bigLSH
from bigLSH.langchain import BigLSH


class Directions(Embeddings):
    """A text is its own vector, as in "1 0"."""

    def embed_query(self, text):
        return [float(word) for word in text.split()]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


@pytest.fixture(autouse=True)
def _without_syncs():
    with unsynced():
        yield


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        return BigLSH(tmp_path / "index", self.get_embeddings())


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_filters_scores_and_metadata(tmp_path, metric):
    metadatas = [
        {"year": 2021, "tags": ["a"], "box": {"x": [1, 2]}, "note": None},
        {"year": 2020.5, "day": date(2020, 1, 2)},
        {},
    ]
    texts = ["1 0", "0.6 0.8", "-1 0"]
    BigLSH.from_texts(texts, Directions(), metadatas, ids=[*"abc"], path=tmp_path, metric=metric)
    store = BigLSH(tmp_path, Directions())
    documents, scores = zip(*store.similarity_search_with_relevance_scores("1 0"), strict=True)
    assert [document.metadata for document in documents] == metadatas
    assert scores == pytest.approx([1, 0.6, 0])
    ((document, distance),) = store.similarity_search_with_score("1 0", filter="year < 2021")
    assert document.id == "b"
    assert distance == pytest.approx(0.4 if metric == "cosine" else 0.8**0.5)
    retriever = store.as_retriever(search_kwargs={"filter": {"tags": "a"}})
    assert retriever.invoke("-1 0") == [documents[0]]
    varied = store.max_marginal_relevance_search("1 0", 2, lambda_mult=0)
    assert [document.id for document in varied] == ["a", "c"]
    store.delete(filter="year > 0")
    assert store.get_by_ids(["a", "c"]) == [documents[2]]
    with pytest.raises(bigLSH.Error, match="what to delete"):
        store.delete()


def test_an_index_built_without_langchain_can_be_searched(tmp_path):
    bigLSH.build([[1.0, 0], [0, 1]], tmp_path, fields={"text": ["x", "y"], "year": [None, 7]})
    store = BigLSH(tmp_path, Directions(), text_field="text")
    assert store.similarity_search("0 1", 1) == [Document("y", id="1", metadata={"year": 7})]


def test_the_manual_runs(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/langchain.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {"embedding": DeterministicFakeEmbedding(size=8)}
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], names)
    assert [found.metadata for found in names["retriever"].invoke("stars")] == [{"year": 2021}]
