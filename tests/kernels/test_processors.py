"""The same answers on processors with narrower vectors, each compiled for in its own process."""

import os
import subprocess
import sys
import textwrap

import pytest
from kernels import instructions
from llvmlite import binding

from bigLSH.kernels.simd.processors import Processor, level_of

AVX2 = ["avx", "avx2"]
AVX512 = [*AVX2, "avx512f", "avx512bw"]


def run(arguments, features, cpu="generic"):
    host = binding.get_host_cpu_features()
    if not all(host.get(feature) for feature in features):
        pytest.skip(f"this processor lacks one of {features}")
    flags = ",".join(f"+{feature}" for feature in features)
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": flags}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


NEHALEM = "sse2 cx16 sahf popcnt crc32 sse3 ssse3 sse4.1 sse4.2"
HASWELL = f"{NEHALEM} avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
SKYLAKE = f"{HASWELL} avx512f avx512bw avx512cd avx512dq avx512vl"
ICE_LAKE = f"{SKYLAKE} avx512vnni avx512vpopcntdq avx512vbmi avx512vbmi2 avx512bitalg"


def processor(name, features):
    return Processor(name, ",".join(f"+{feature}" for feature in features.split()))


def test_processors_share_a_level_that_has_only_what_each_of_them_has():
    models = ["sse2", NEHALEM, HASWELL, SKYLAKE, f"{SKYLAKE} avx512vnni", ICE_LAKE]
    levels = [level_of(processor("one", features)) for features in models]
    assert len(set(levels)) == len(models)
    for features, level in zip(models, levels, strict=True):
        assert level_of(processor("another", f"sha {features} sse4a")) == level
        assert set(filter(level.has, ICE_LAKE.split())) == set(features.split())
    assert level_of(processor("masked", ICE_LAKE.replace(" fma ", " "))) == levels[1]
    assert level_of(arm := processor("neoverse-n1", "neon crc")) == arm


def test_instructions_on_this_processor():
    instructions.check()


@pytest.mark.parametrize(
    ("features", "present", "absent"),
    [
        ([], [], ["%ymm", "%zmm", "pmaddubsw", "pshufb", "crc32q"]),
        (["ssse3"], ["pshufb"], ["%ymm"]),
        ([*AVX2, "crc32"], ["vpmaddubsw", "%ymm", "crc32q"], ["%zmm"]),
        (AVX512, ["vpmaddubsw", "%zmm"], ["vpdpbusd"]),
    ],
    ids=["generic", "ssse3", "avx2", "avx512bw"],
)
def test_instructions_on_other_processors(features, present, absent):
    assembly = run([instructions.__file__], features)
    assert [word for word in present + absent if word in assembly] == present


@pytest.mark.parametrize(("features", "has_crc"), [(["neon"], False), (["neon", "crc"], True)])
def test_instructions_compile_for_arm(features, has_crc):
    assembly = run([instructions.__file__, *features], [])
    assert "tbl" in assembly and ("crc32cx" in assembly) == has_crc


def test_build_and_search_without_avx(tmp_path):
    program = """
        import sys
        import numpy as np
        import bigLSH

        rng = np.random.default_rng(0)
        points = rng.standard_normal((20_050, 5)) @ rng.standard_normal((5, 40))
        points, queries = points[50:].astype(np.float16), points[:50]
        result = bigLSH.build(points, sys.argv[1], progress=False).search(queries, k=10)
        wide, found = points.astype(float), 0
        for query, ids, reported in zip(queries, result.ids, result.distances):
            distances = np.linalg.norm(wide - query, axis=1)
            np.testing.assert_allclose(reported, distances[ids])
            found += np.isin(ids, np.argsort(distances)[:10]).sum()
        print(found / result.ids.size, result.promise.count("measured"))
    """
    recall, hashed = run(["-c", textwrap.dedent(program), tmp_path / "index"], []).split()
    assert float(recall) >= 0.9 and int(hashed) >= 45
