"""The processor that kernels are compiled for: a level of features that many models share."""

from functools import cache
from typing import NamedTuple

import numba
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features

# Each level adds to those before it. The names are LLVM's.
_LEVELS = (
    ("x86-64", "sse2"),
    ("x86-64-v2", "cx16 sahf popcnt crc32 sse3 ssse3 sse4.1 sse4.2"),
    ("x86-64-v3", "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"),
    ("x86-64-v4", "avx512f avx512bw avx512cd avx512dq avx512vl"),
    ("x86-64-v4", "avx512vnni"),
    ("x86-64-v4", "avx512vpopcntdq avx512vbmi avx512vbmi2 avx512bitalg"),
)


class Processor(NamedTuple):
    name: str
    features: str  # such as "+avx2,-avx512f"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


def level_of(actual: Processor) -> Processor:
    """The highest level that it reaches. Outside x86 there are none, and it stands for itself."""
    flags: list[str] = []
    level = actual
    for name, added in _LEVELS:
        if not all(map(actual.has, added.split())):
            break
        flags += [f"+{feature}" for feature in added.split()]
        level = Processor(name, ",".join(flags))
    if level != actual and level.has("avx512vbmi"):
        # Only the first processors with AVX-512 slow their clock for whole vectors.
        return level._replace(features=f"{level.features},-prefer-256-bit")
    return level


@cache
def target() -> Processor:
    """NUMBA_CPU_NAME and NUMBA_CPU_FEATURES, if set, are taken as they are."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    actual = Processor(
        binding.get_host_cpu_name() if name is None else name,
        get_host_cpu_features() if features is None else features,
    )
    return level_of(actual) if name is None and features is None else actual
