"""Data-dependent hashing, known as IVF: a point's key is its nearest k-means centre."""

from bigLSH.families.learned.family import Learned

__all__ = ["Learned"]
