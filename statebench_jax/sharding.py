"""The device mesh, and the one table from logical axes to its axes."""

import math
from typing import Any

import flax.linen as nn
import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from statebench_jax.config import Settings, schema
from statebench_jax.errors import StateBenchError, describe

AXES = ("data", "fsdp", "tensor", "sequence")

TABLE: dict[str | None, tuple[str, ...]] = {
    "batch": ("data", "fsdp"),
    "embed": ("fsdp",),
    "heads": ("tensor",),
    "mlp": ("tensor",),
    "vocab": ("tensor",),
    None: (),
}


def find_devices(platform: str) -> list[jax.Device]:
    try:
        devices = jax.devices()
    except RuntimeError as error:
        raise StateBenchError(f"JAX could not start its devices ({describe(error)}).") from None
    if platform not in ("auto", devices[0].platform):
        advice = {
            "cpu": "Set JAX_PLATFORMS=cpu.",
            "gpu": "In the checkout, run: pip install '.[cuda]'",
            "tpu": "In the checkout, run: pip install '.[tpu]'",
        }
        raise StateBenchError(
            f"mesh.platform is {platform}, but JAX found {describe_devices(devices)}. "
            + advice[platform]
        )
    return devices


def describe_devices(devices: list[jax.Device]) -> str:
    return f"{len(devices)} × {devices[0].device_kind}"


def mesh_shape(config: schema.Mesh, devices: int) -> dict[str, int]:
    """The size of each axis, with a −1 filled in."""
    sizes = {axis: getattr(config, axis) for axis in AXES}
    given = ", ".join(f"{axis}={size}" for axis, size in sizes.items())
    fixed = math.prod(size for size in sizes.values() if size != -1)
    open_axes = [axis for axis, size in sizes.items() if size == -1]
    if fixed and len(open_axes) == 1:
        sizes[open_axes[0]] = max(1, devices // fixed)

    if len(open_axes) > 1:
        problem = "has more than one axis of -1"
    elif math.prod(sizes.values()) != devices:
        problem = f"does not fit the {devices} device{'s' * (devices > 1)} here"
    elif sizes["tensor"] != 1 or sizes["sequence"] != 1:
        problem = "splits tensor or sequence, and only data and fsdp are supported"
    else:
        return sizes
    fsdp = math.gcd(max(sizes["fsdp"], 1), devices)
    fix = {"data": devices // fsdp, "fsdp": fsdp}
    fix |= {axis: 1 for axis in ("tensor", "sequence") if getattr(config, axis) != 1}
    flags = " ".join(f"--config.mesh.{axis}={size}" for axis, size in fix.items())
    raise StateBenchError(f"the mesh ({given}) {problem}. Use {flags}")


def make_mesh(config: schema.Mesh) -> Mesh:
    """A mesh over every device. One device is a mesh of one."""
    shape = mesh_shape(config, len(find_devices(config.platform)))
    return jax.make_mesh(tuple(shape.values()), AXES, axis_types=(AxisType.Auto,) * len(AXES))


def row_shards(mesh: Mesh) -> int:
    """Into how many parts a batch is split."""
    return math.prod(mesh.shape[axis] for axis in TABLE["batch"])


def check_batch(settings: Settings, mesh: Mesh) -> None:
    batch, accumulation = settings.train.batch_size, settings.train.accumulation
    shards = row_shards(mesh)
    unit = shards * accumulation
    if batch % unit == 0:
        return
    divisors = f"the {shards} device{'s' * (shards > 1)} on mesh axes data × fsdp"
    if accumulation > 1:
        divisors += f", times train.accumulation={accumulation},"
    below = batch // unit * unit
    fixes = [f"--config.train.batch_size={size}" for size in (below, below + unit) if size]
    if batch % shards == 0:
        fixes.append(f"--config.train.accumulation={math.gcd(accumulation, batch // shards)}")
    raise StateBenchError(
        f"train.batch_size is {batch}, which {divisors} do not divide. Use {' or '.join(fixes)}"
    )


def named(mesh: Mesh, *logical_axes: str | None) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*(TABLE[axis] or None for axis in logical_axes)))


def param_shardings(mesh: Mesh, boxed: PyTree[Any]) -> PyTree[NamedSharding]:
    """Where each parameter lives. An axis that the mesh does not divide is left whole."""

    def place(leaf: Any) -> NamedSharding:
        if isinstance(leaf, nn.Partitioned):
            shape, axes = leaf.value.shape, leaf.names
        else:  # a plug-in's matrices need no annotation to be split
            shape, axes = leaf.shape, ("embed",) if leaf.ndim > 1 else ()
        fitting = [
            axis
            if axis in TABLE and size % math.prod(mesh.shape[a] for a in TABLE[axis]) == 0
            else None
            for size, axis in zip(shape, axes, strict=False)
        ]
        return named(mesh, *fitting)

    return jax.tree.map(place, boxed, is_leaf=lambda leaf: isinstance(leaf, nn.Partitioned))


def split_rows(x: Array) -> Array:
    """Inside `jax.set_mesh`, keep an activation split by its first axis, the batch."""
    mesh = jax.sharding.get_abstract_mesh()
    axes = TABLE["batch"]
    if not set(axes) <= set(mesh.axis_names) or x.shape[0] % math.prod(mesh.shape[a] for a in axes):
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec(axes))
