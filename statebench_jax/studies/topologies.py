"""The hardware that `plan` knows, by name: `v5e-256`, `v5p-64`, `h100-8`."""

import math
import re
from typing import Any, NamedTuple

from statebench_jax.errors import StateBenchError, unknown

GIB = 2**30


class Chip(NamedTuple):
    platform: str
    memory: int  # bytes
    flops: float  # peak in bfloat16, without sparsity


# TPUs as in JAX's table of chips, and GPUs as NVIDIA states them for its SXM boards.
CHIPS = {
    "v4": Chip("tpu", 32 * GIB, 275e12),
    "v5e": Chip("tpu", 16 * GIB, 197e12),
    "v5p": Chip("tpu", 95 * GIB, 459e12),
    "v6e": Chip("tpu", 32 * GIB, 918e12),
    "a100": Chip("gpu", 40 * 10**9, 312e12),
    "a100_80gb": Chip("gpu", 80 * 10**9, 312e12),
    "h100": Chip("gpu", 80 * 10**9, 989e12),
    "h200": Chip("gpu", 141 * 10**9, 989e12),
}

_FLAT = {1: "1x1", 4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
# These names count cores, two to a chip.
_SOLID = {
    8: "2x2x1",
    16: "2x2x2",
    32: "2x2x4",
    64: "2x4x4",
    128: "4x4x4",
    256: "4x4x8",
    512: "4x8x8",
    1024: "8x8x8",
}
_SLICES = {"v4": _SOLID, "v5p": _SOLID, "v5e": _FLAT, "v6e": _FLAT}
_MOST_GPUS = 4096


class Topology(NamedTuple):
    family: str
    chip: Chip
    chips: int
    shape: str  # of a TPU slice, as in 16x16

    def libtpu_options(self) -> dict[str, Any]:
        """The slice, as `jax.experimental.topologies.get_topology_desc` wants it described."""
        sides = [int(side) for side in self.shape.split("x")]
        solid = len(sides) == 3
        return {
            "topology_name": f"{self.family.removesuffix('p')}:{self.shape}",
            "chip_config_name": "megacore" if solid else "default",
            "chips_per_host_bounds": (2, 2, 1) if self.chips > 1 else (1, 1, 1),
            "wrap": (min(sides) >= 4,) * 3 if solid else (*(n == 16 for n in sides), False),
            "num_slices": 1,
        }


def get_topology(name: str) -> Topology:
    parts = re.fullmatch(r"(.+)-([0-9]{1,6})", name.strip().lower())
    if not parts:
        raise StateBenchError(f"the topology is '{name}', but must be like v5e-256 or h100-8.")
    family, count = parts[1].replace("v5litepod", "v5e").replace("-", "_"), int(parts[2])
    if family not in CHIPS:
        raise unknown("chip", family, CHIPS)
    if family not in _SLICES:
        if not 1 <= count <= _MOST_GPUS:
            raise StateBenchError(f"the topology is '{name}', but plan takes 1 to 4,096 GPUs.")
        return Topology(family, CHIPS[family], count, "")
    if count not in _SLICES[family]:
        raise unknown("topology", name, (f"{family}-{size}" for size in _SLICES[family]))
    shape = _SLICES[family][count]
    return Topology(family, CHIPS[family], math.prod(map(int, shape.split("x"))), shape)
