"""The instruction-set extensions that generated code may use, and where a processor reports each."""

from typing import NamedTuple

from pipeline.base.errors import ConfigError


class Probe(NamedTuple):
    """Where a CPU reports one feature: a CPUID bit on x86, or a bit of `getauxval(leaf)` on Arm."""

    leaf: int
    subleaf: int
    word: int
    bit: int
    state: int  # the bits of XCR0 that must be set for the feature's registers to be usable


def _probes(leaf: int, subleaf: int, word: int, state: int, bits: dict[str, int]) -> dict[str, Probe]:
    return {name: Probe(leaf, subleaf, word, bit, state) for name, bit in bits.items()}


_EAX, _EBX, _ECX, _EDX = range(4)
_YMM, _ZMM = 0x06, 0xE6
_HWCAP, _HWCAP2 = 16, 26

EXTENSIONS = {
    "x86_64": {
        **_probes(1, 0, _ECX, 0, {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20, "popcnt": 23}),
        **_probes(1, 0, _ECX, _YMM, {"avx": 28, "fma": 12, "f16c": 29}),
        **_probes(7, 0, _EBX, _YMM, {"avx2": 5}),
        **_probes(7, 0, _EBX, 0, {"bmi": 3, "bmi2": 8}),
        **_probes(0x80000001, 0, _ECX, 0, {"lzcnt": 5}),
        **_probes(7, 1, _EAX, _YMM, {"avxvnni": 4}),
        **_probes(7, 0, _EBX, _ZMM, {"avx512f": 16, "avx512dq": 17, "avx512cd": 28}),
        **_probes(7, 0, _EBX, _ZMM, {"avx512bw": 30, "avx512vl": 31}),
        **_probes(7, 0, _ECX, _ZMM, {"avx512vbmi": 1, "avx512vnni": 11}),
        **_probes(7, 1, _EAX, _ZMM, {"avx512bf16": 5}),
        **_probes(7, 0, _EDX, _ZMM, {"avx512fp16": 23}),
    },
    "aarch64": {
        **_probes(_HWCAP, 0, 0, 0, {"neon": 1, "lse": 8, "fullfp16": 10, "dotprod": 20, "sve": 22}),
        **_probes(_HWCAP2, 0, 0, 0, {"i8mm": 13, "bf16": 14}),
    },
}
BASELINE = {"x86_64": "x86-64", "aarch64": "generic"}  # LLVM's names for a chip with no extension


def platform_of(triple: str) -> tuple[str, str]:
    """Return the architecture ("x86_64" or "aarch64") and the system ("linux" or "darwin") of a triple."""
    architecture = triple.split("-")[0].replace("arm64", "aarch64")
    system = "linux" if "linux" in triple else "darwin" if "apple" in triple else None
    if architecture not in EXTENSIONS or system is None:
        raise ConfigError(
            f"Cannot compile for '{triple}': use an x86_64 or aarch64 triple for Linux or macOS, "
            "such as aarch64-unknown-linux-gnu."
        )
    return architecture, system


def enabled(features: str) -> list[str]:
    """Return the CPU features that an LLVM feature string turns on: "+avx2,-fma" gives `["avx2"]`."""
    return [name[1:] for name in features.split(",") if name.startswith("+")]


def probes(triple: str, features: str) -> dict[str, Probe]:
    """Return the CPUID or `getauxval` bit of each enabled feature, for an exported library to test."""
    wanted = enabled(features)
    return {name: probe for name, probe in EXTENSIONS[platform_of(triple)[0]].items() if name in wanted}
