"""The distance-sensitive Bloom filter."""

from bigLSH.near_filter.near_filter import NearFilter

__all__ = ["NearFilter"]
