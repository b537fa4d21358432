"""A LangChain VectorStore on an index. Texts and metadata are stored as its fields."""

import datetime
import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bigLSH import extras
from bigLSH.errors import AlreadyExists, InvalidInput, NotFound
from bigLSH.fields.names import chosen_names
from bigLSH.index import Index, build
from bigLSH.options import JOB

if not TYPE_CHECKING:
    extras.require("langchain_core", "langchain", "bigLSH.langchain")

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

_TEXT, _EXACT = "page_content", "metadata_json"
_SIMILARITIES: dict[str, Callable[[float], float]] = {
    "cosine": lambda distance: 1 - distance,
    "euclidean": lambda distance: 1 - distance**2 / 2,
    "dot": lambda distance: -distance,
}


class BigLSH(VectorStore):
    """The index at `path`, which the first documents create with `metric` and `options`.

    A search's `filter` is any `where`, and its other keywords are those of `Index.search`.
    `text_field` names the field with the texts, for an index that was built without LangChain.
    """

    def __init__(
        self,
        path: str | Path,
        embedding: Embeddings,
        *,
        metric: str = "cosine",
        text_field: str = _TEXT,
        **options: Any,
    ) -> None:
        self.path, self._embedding, self._text = path, embedding, text_field
        self._options: dict[str, Any] = {"metric": metric, "progress": False, **options}
        self._index: Index | None = None

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @property
    def index(self) -> Index | None:
        """None until there is one."""
        if self._index is None:
            means = {n: v for n, v in self._options.items() if n in JOB}
            with suppress(NotFound):
                self._index = Index(self.path, "r+", **means)
        return self._index

    @classmethod
    def from_texts(  # type: ignore[override]  # it needs a path
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        path: str | Path,
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        store = cls(path, embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **_: Any,
    ) -> list[str]:
        """In one commit. A document takes the place of any that has its id."""
        texts = list(texts)
        for name, given in (("metadatas", metadatas), ("ids", ids)):
            if given and len(given) != len(texts):
                raise InvalidInput(
                    f"there are {len(given)} {name} for {len(texts)} texts; match them"
                )
        ids = [str(uuid.uuid4() if own in (None, "") else own) for own in ids or [""] * len(texts)]
        if not texts:
            return []
        rows = [
            self._row(*pair) for pair in zip(texts, metadatas or [{}] * len(texts), strict=True)
        ]
        points = self._embedding.embed_documents(texts)
        if (index := self.index) is None:
            try:
                build(np.array(points, "f4"), self.path, ids=ids, fields=rows, **self._options)
                return ids
            except AlreadyExists:  # another writer may have come first
                if (index := self.index) is None:
                    raise
        index.upsert(points, ids, fields=rows)
        return ids

    def _row(self, text: str, metadata: dict[str, Any]) -> dict[str, Any]:
        """What can be filtered on is a field. The JSON keeps all else, and each value's type."""
        if taken := {self._text, _EXACT} & metadata.keys():
            raise InvalidInput(f"the metadata key {taken.pop()!r} is the store's own; rename it")
        exact = {key: own for key, own in metadata.items() if not isinstance(own, datetime.date)}
        fields = {key: own for key, own in metadata.items() if _is_storable(own)}
        return {**fields, self._text: text, _EXACT: json.dumps(exact, default=_for_json)}

    def _document(self, own_id: Any, row: dict[str, Any]) -> Document:
        text, exact = row.pop(self._text), row.pop(_EXACT, None)
        metadata = {key: own for key, own in row.items() if own is not None}
        if exact is not None:
            times = {key: own for key, own in metadata.items() if isinstance(own, datetime.date)}
            metadata = json.loads(exact) | times
        return Document(text or "", id=str(own_id), metadata=metadata)

    def delete(self, ids: list[str] | None = None, **keywords: Any) -> bool:
        """By `ids`, by `filter`, or those of the ids that pass the filter."""
        if self.index is not None:
            self.index.delete(ids, where=keywords.get("filter"))
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        if self.index is None or not len(self.index):
            return []
        names = chosen_names([self._text, "*"], self.index.info().get("fields", {}))
        table = self.index.read(self.index.select(only=ids), names)
        rows = table.remove_column(0).rename_columns(names).to_pylist()
        found = {str(own): row for own, row in zip(table[0].to_pylist(), rows, strict=True)}
        return [self._document(own, dict(found[own])) for own in map(str, ids) if own in found]

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Any = None, **keywords: Any
    ) -> list[tuple[Document, float]]:
        """The score is the distance: less is nearer."""
        if self.index is None or not len(self.index):
            return []
        hits: Any = self.index.search(
            embedding, k, where=filter, fields=[self._text, "*"], **keywords
        )
        rows = hits.fields.table.to_pylist()
        documents = map(self._document, hits.ids.tolist(), rows)
        return list(zip(documents, hits.distances.tolist(), strict=True))

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Any = None, **keywords: Any
    ) -> list[tuple[Document, float]]:
        embedding = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(embedding, k, filter, **keywords)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **keywords: Any
    ) -> list[Document]:
        scored = self.similarity_search_with_score_by_vector(embedding, k, **keywords)
        return [document for document, _ in scored]

    def similarity_search(self, query: str, k: int = 4, **keywords: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **keywords)

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **keywords: Any,
    ) -> list[Document]:
        found = self.similarity_search_by_vector(embedding, fetch_k, **keywords)
        if not found or self.index is None:
            return []
        points: Any = list(self.index.get([str(document.id) for document in found]))
        chosen = maximal_marginal_relevance(np.array(embedding), points, lambda_mult, k)
        return [found[place] for place in chosen]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **keywords: Any
    ) -> list[Document]:
        embedding = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(
            embedding, k, fetch_k, lambda_mult, **keywords
        )

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """For vectors of unit length, each is their cosine, or 0 if that is negative."""
        metric = (self._options if self.index is None else self.index.info())["metric"]
        if metric not in _SIMILARITIES:
            raise InvalidInput(f"{metric} distance has no relevance score; use the distances")
        return lambda distance: min(1.0, max(0.0, _SIMILARITIES[metric](distance)))


def _is_storable(value: Any) -> bool:
    if isinstance(value, list | tuple | set):
        return all(isinstance(item, str) for item in value)
    return isinstance(value, str | int | float | datetime.date | np.number | np.bool_)


def _for_json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, set) else str(value)
