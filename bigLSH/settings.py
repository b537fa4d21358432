"""The options of a build that the index keeps, and plans by again as it grows."""

from dataclasses import dataclass
from typing import Any

from bigLSH import checks
from bigLSH.errors import InvalidInput
from bigLSH.metrics import METRICS

MOST_TABLES, MOST_HASHES = 8192, 4096


@dataclass
class Settings:
    metric: str = "euclidean"
    recall: float = 0.95
    guarantee: bool = False
    radius: float | None = None
    c: float = 2.0
    plan: str = "sample"
    family: str | None = None
    n_tables: int | None = None
    hashes_per_table: int | None = None
    width: float | None = None
    reduce: float | None = None
    seed: int = 0
    packed: bool = False
    shingle: int | str | None = None
    chunk_rows: int | None = None
    normalize: bool = False

    def __post_init__(self) -> None:
        checks.choice("metric", self.metric, METRICS)
        metric = METRICS[self.metric]
        checks.choice("plan", self.plan, ("sample", "theorem"))
        if self.radius is not None:
            refuse_if_signed(self.metric, "radius= at build", "give each query its own r")
        self.recall = checks.recall(self.recall)
        self.c = checks.number("c", self.c, 1)
        self.seed = checks.whole("seed", self.seed, 0, 2**64 - 1)
        self.guarantee, self.packed = bool(self.guarantee), bool(self.packed)
        for name, most in (
            ("n_tables", MOST_TABLES),
            ("hashes_per_table", MOST_HASHES),
            ("chunk_rows", 2**32),
        ):
            if getattr(self, name) is not None:
                setattr(self, name, checks.whole(name, getattr(self, name), 1, most))
        for name, limits in (("radius", (0,)), ("width", (1e-300,)), ("reduce", (0.01, 1))):
            if getattr(self, name) is not None:
                setattr(self, name, checks.number(name, getattr(self, name), *limits))
        if self.plan == "theorem" and not (self.radius and self.c > 1):
            raise InvalidInput("plan='theorem' needs a radius above 0 and c above 1")
        if self.reduce and "e2lsh" not in metric.families:
            raise InvalidInput(f"reduce= does not preserve {self.metric} distances; leave it out")
        if self.shingle is not None and metric.kind != "sets":
            raise InvalidInput("shingle= turns text into sets; use it with metric='jaccard'")
        self.normalize = bool(self.normalize)
        if self.normalize and self.shingle is None:
            raise InvalidInput(
                "normalize= (--normalize) evens out the case and spaces of texts; use it with "
                "shingle=, or give metric='cosine' to ignore the length of vectors"
            )
        if self.packed and metric.kind != "bits":
            raise InvalidInput("packed=True means packed bits; use it with metric='hamming'")

    @property
    def wants_random_family(self) -> bool:
        given = (self.radius, self.reduce, self.width, self.hashes_per_table)
        several_tables = (self.n_tables or 1) > 1
        return several_tables or any(value is not None for value in given)


def refuse_if_signed(metric: str, what: str, remedy: str) -> None:
    if METRICS[metric].least < 0:
        raise InvalidInput(
            f"{what} has no meaning under metric={metric!r}, where distances can be negative and "
            f"a row need not be nearest to itself; {remedy}"
        )


def factor(metric: str, c: object, default: float = 1.0) -> float:
    """How many times too far an answer may be."""
    if type(c) is float and c == 1:
        return c
    if c is None:
        return 1.0 if METRICS[metric].least < 0 else default
    if (checked := checks.number("c", c, 1)) != 1:
        refuse_if_signed(metric, f"a factor c={checked:g}", "leave c out")
    return checked


def require_alike(*sides: tuple[object, str, int | None, Any]) -> None:
    """Two indexes of a join: each one's name, kind of point, dimension and way to read texts."""
    (name, own), (other, theirs) = (
        (name, f"sets with shingle={texts.shingle!r} and normalize={texts.normalize}")
        if kind == "sets"
        else (name, f"{kind} of dimension {dim}")
        for name, kind, dim, texts in sides
    )
    if own != theirs:
        raise InvalidInput(
            f"{other} holds {theirs}, but {name} holds {own}; join indexes that were built alike"
        )


def require_duplicates(metric: str) -> None:
    refuse_if_signed(metric, "grouping duplicates", "use cosine or euclidean, or list pairs")
