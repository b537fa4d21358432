"""The distance-sensitive Bloom filter."""

from bigLSH.filters.near_filter import NearFilter

__all__ = ["NearFilter"]
