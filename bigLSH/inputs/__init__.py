"""Files and arrays in, validated blocks out."""

from bigLSH.inputs.blocks import Block
from bigLSH.inputs.ids import as_ids
from bigLSH.inputs.limits import MAX_DIM, MAX_ID_BYTES, MAX_K, MAX_LINE, MAX_ROWS
from bigLSH.inputs.numbers import as_lossless
from bigLSH.inputs.opening import open_source
from bigLSH.inputs.queries import as_queries, unpacked
from bigLSH.inputs.reading import Reading
from bigLSH.inputs.source import Source

__all__ = [
    "MAX_DIM",
    "MAX_ID_BYTES",
    "MAX_K",
    "MAX_LINE",
    "MAX_ROWS",
    "Block",
    "Reading",
    "Source",
    "as_ids",
    "as_lossless",
    "as_queries",
    "open_source",
    "unpacked",
]
