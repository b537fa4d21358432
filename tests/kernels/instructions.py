"""What each processor does in its own way, against NumPy.

Run as a program, it checks the path that numba's settings pick, and prints the assembly. Given
features as arguments, it prints the assembly for an ARM processor with those instead.
"""

import sys
from unittest.mock import patch

import google_crc32c
import numpy as np
from llvmlite import binding
from numba.core.caching import NullCache

from bigLSH.kernels.checksums import _crc32c
from bigLSH.kernels.simd import processors
from bigLSH.kernels.simd.backend import _Library
from bigLSH.kernels.simd.code_dot import byte_dot, nibble_dot, plane_of, planes_dot
from bigLSH.kernels.simd.compiler import kernel
from bigLSH.kernels.simd.fast_scan import ROUNDED, prepare, table_sums
from bigLSH.kernels.simd.lanes import store
from bigLSH.kernels.simd.machine import address_of


@kernel
def each(nibbles, whole, planes, query, signs, floats, factors, rounded, tables, out):
    values, dim = address_of(query), len(query)
    prepare(address_of(floats), len(floats), factors[0], rounded, tables)
    store(address_of(out[0]), table_sums(address_of(signs), address_of(tables), len(floats)))
    store(address_of(out[1]), nibble_dot(address_of(nibbles), values, dim))
    store(address_of(out[2]), byte_dot(address_of(whole), values, dim))
    low_bits = planes_dot(address_of(planes), values, dim)
    return low_bits, plane_of(address_of(whole), 5), _crc32c(address_of(whole) + 1, dim + 3, 0)


def as_panel(codes, bits):
    fields = codes.reshape(16, -1, 8 // bits, 4) << bits * np.arange(8 // bits)[:, None]
    return fields.sum(axis=2).swapaxes(0, 1).astype(np.uint8, order="C").ravel()


def as_planes(codes):
    bits = codes.reshape(-1, 1, 64) >> np.arange(3)[:, None] & 1
    return np.packbits(bits, bitorder="little")


def as_lines(bits):
    groups = (bits.reshape(16, -1, 4, 16) << np.arange(4)[:, None]).sum(axis=2)
    halves = groups.reshape(16, -1, 2, 4)
    return (halves[:, :, 0] | halves[:, :, 1] << 4).transpose(1, 2, 0).astype(np.uint8).ravel()


def check():
    rng = np.random.default_rng(0)
    sizes = 96, 128, 8256
    cases = [(rng.integers(256, size=(16, d)), rng.integers(-128, 128, d)) for d in sizes]
    cases += [(np.full((16, 1 << 16), 255), np.full(1 << 16, extreme)) for extreme in (-128, 127)]
    for codes, query in cases:
        panels, dim = [as_panel(codes % 2**bits, bits) for bits in (4, 8)], len(query) // 64 * 64
        planes, signs, floats = as_planes(codes[0, :dim]), codes[:, :dim] % 2, query[:dim] / 7
        (factors,), rounded, *_ = made = (
            np.zeros(1, ROUNDED),
            np.zeros(dim, "i1"),
            np.zeros(4 * dim, "u1"),
        )
        given, out = (
            (query.astype("i1"), as_lines(signs), floats.astype("f4")),
            np.empty((3, 16), "f4"),
        )
        low_bits, plane, checksum = each(*panels, planes, *given, *made, out)
        np.testing.assert_array_equal(out[0] - factors["negatives"], signs @ rounded)
        np.testing.assert_array_equal(out[1], codes % 16 @ query)
        np.testing.assert_allclose(out[2], codes @ query, rtol=1e-6, atol=4)
        assert low_bits == codes[0, :dim] % 8 @ query[:dim]
        assert plane == np.packbits(panels[1][:64] & 32, bitorder="little").view(np.int64)[0]
        assert checksum == google_crc32c.value(panels[1][1 : len(query) + 4].tobytes())
        errors = floats - factors["step"] * rounded
        assert np.abs(errors).max() <= 0.5001 * factors["step"] and np.abs(rounded).max() >= 31
        found = factors[["squares", "levels", "error"]].tolist()
        np.testing.assert_allclose(
            found, [floats @ floats, rounded.sum(), np.linalg.norm(errors)], 1e-3
        )


def for_arm(features):
    """The module as numba writes it for that processor, before the host's LLVM would see it."""

    class Written(Exception):
        pass

    def stop(library):
        if library.name == "each":
            raise Written(str(library._final_module))

    flags = ",".join(f"+{feature}" for feature in features)
    with (
        patch.object(processors, "target", lambda: processors.Processor("generic", flags)),
        patch.object(_Library, "_optimize_final_module", stop),
    ):
        try:
            check()
        except Written as written:
            module = binding.parse_assembly(written.args[0])
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    module.triple = "aarch64-unknown-linux-gnu"
    machine = binding.Target.from_triple(module.triple).create_target_machine(features=flags)
    module.data_layout = str(machine.target_data)
    return machine.emit_assembly(module)


if __name__ == "__main__":
    each._cache = NullCache()  # numba shows no assembly for cached code
    if sys.argv[1:]:
        print(for_arm(sys.argv[1:]))
    else:
        check()
        print(each.inspect_asm(each.signatures[0]))
