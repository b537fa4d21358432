"""Stable 64-bit hashes of strings and shingles. Indexes store them, so they must never change.

    hash(u_1 .. u_n) = mix(sum of (u_i + 1) * K_i),   K_i = mix(i * 0x9E3779B97F4A7C15) | 1

modulo 2^64, where mix is the SplitMix64 finaliser. The units of a string are its code points, and
those of a word shingle are its words' hashes. Each place has its own multiplier because the
powers of one multiplier collide on certain repetitive strings.
"""

from collections.abc import Sequence

import numpy as np

from bigLSH.sets import places_of, starts_of

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = (
    (np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)),
    (np.uint64(27), np.uint64(0x94D049BB133111EB)),
)
_ONE = np.uint64(1)

# Listed, so that a new Unicode version cannot change what a word is.
_SPACES = [*range(9, 14), *range(28, 33), 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B)]
_SPACES += [0x2028, 0x2029, 0x202F, 0x205F, 0x3000]
_IN_WORD = np.ones(max(_SPACES) + 2, bool)
_IN_WORD[_SPACES] = False


def hash_strings(strings: Sequence[str]) -> np.ndarray:
    return _hash_runs(*_code_points(strings)).view(np.int64)


def hash_shingles(texts: Sequence[str], words: bool, span: int) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of all shingles, text after text, and how many each text has."""
    from bigLSH.kernels.shingles import hash_windows  # other input needs no compiler

    units, lengths = _words(texts) if words else _code_points(texts)
    counts = np.maximum(lengths - span + 1, lengths > 0)
    hashes = np.empty(counts.sum(), np.uint64)
    hash_windows(units, starts_of(lengths), _multipliers(span), starts_of(counts), hashes)
    return hashes.view(np.int64), counts


def _mix(values: np.ndarray) -> np.ndarray:
    for shift, multiplier in _ROUNDS:
        values ^= values >> shift
        values *= multiplier
    values ^= values >> np.uint64(31)
    return values


def _multipliers(count: int) -> np.ndarray:
    return _mix(np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN) | _ONE


def _code_points(strings: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    encoded = "".join(strings).encode("utf-32-le", "surrogatepass")
    return np.frombuffer(encoded, "<u4"), np.fromiter(map(len, strings), np.int64, len(strings))


def _words(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of all words, and how many each text has."""
    codes, lengths = _code_points([text + " " for text in texts])
    in_word = _IN_WORD.take(codes, mode="clip")
    edges = np.flatnonzero(np.diff(in_word, prepend=False))
    starts, ends = edges[::2], edges[1::2]
    counts = np.diff(np.searchsorted(starts, np.cumsum(lengths)), prepend=0)
    return _hash_runs(codes[in_word], ends - starts), counts


def _hash_runs(units: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """One hash for each of the consecutive runs of these lengths."""
    starts = starts_of(lengths)[:-1]
    places = places_of(np.zeros_like(lengths), lengths)
    terms = _multipliers(int(lengths.max(initial=0)))[places]
    terms *= units + _ONE
    sums = np.zeros(len(lengths), np.uint64)
    filled = lengths > 0
    sums[filled] = np.add.reduceat(terms, starts[filled])
    return _mix(sums)
