"""Where rows live and how they are added up: in blocks, over devices and across hosts."""

import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxml import blocks

# Numbers in one block: a CPU wants them in its cache, and a GPU wants enough to stay busy.
CPU_BLOCK, ACCELERATOR_BLOCK = 2**20, 2**27
# XLA leaves half of an AVX-512 register unused unless told. It also refuses options that it
# does not know, so this one is given only to versions that are known to have it.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512} if jax.__version_info__ < (0, 12) else None


@contextmanager
def precise() -> Iterator[None]:
    """Work in float64, and never in TF32, leaving the caller's settings as they were."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def row_mesh(mesh: Mesh | None) -> Mesh | None:
    """The devices of any mesh along one axis, each host's together."""
    if mesh is None:
        return None
    if not isinstance(mesh, Mesh):
        raise ValueError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}")
    return Mesh(np.array(sorted(mesh.devices.flat, key=lambda d: d.process_index)), ("rows",))


def home(X: Any, mesh: Mesh | None) -> Any:
    """Where work on X goes: the mesh, else the device X was put on, else None (the default)."""
    placed = isinstance(X, jax.Array) and not isinstance(X, Tracer) and X.committed
    return _devices(X)[0] if mesh is None and placed and len(X.devices()) == 1 else mesh


def padded_count(rows: int, mesh: Mesh | None = None) -> int:
    """Rows after padding: few distinct counts, so few programs, and equal on every device."""
    local = len(mesh.local_devices) if mesh else 1
    share = max(gather(-(-rows // local), mesh))
    bits = (share - 1).bit_length()
    unit = 2 ** max(3, min(bits, 10), bits - 5)
    return local * unit * -(-share // unit)


def aligned_zeros(*shape: int) -> np.ndarray:
    """Zeros on a 64-byte boundary, which JAX's CPU device uses in place instead of copying."""
    size = math.prod(shape)
    memory = np.zeros(size + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + size].reshape(shape)


def place(array: np.ndarray, where: Any, axis: int = 0) -> jax.Array:
    """Put this host's padded rows, which run along `axis`, on a device or over a mesh."""
    array = array.view()  # JAX may hold a float32 copy of the array itself
    if isinstance(where, Mesh):
        sharding = NamedSharding(where, PartitionSpec(*[None] * axis, "rows"))
        return jax.make_array_from_process_local_data(sharding, array)
    return jax.device_put(array, where)


def _devices(where: Any) -> list[Any]:
    """The devices of an array or a mesh, or a device itself. Anything else is on the default."""
    if isinstance(where, jax.Array) and not isinstance(where, Tracer):
        return list(where.sharding.device_set)
    if isinstance(where, Mesh):
        return list(where.devices.flat)
    where = where if isinstance(where, jax.Device) else jax.default_device.value
    return [where] if isinstance(where, jax.Device) else jax.local_devices(backend=where)[:1]


def describe(where: Any) -> str:
    """Where work ran, for a summary: "cpu", or "4 × cpu"."""
    first, *others = _devices(where)
    return f"{len(others) + 1} × " * bool(others) + first.device_kind


def block_size(where: Any) -> int:
    """How many numbers a block should hold there."""
    return CPU_BLOCK if _devices(where)[0].platform == "cpu" else ACCELERATOR_BLOCK


def lanes(where: Any) -> int:
    """How many compiled calls to run side by side there. XLA shares a block badly among cores."""
    first, *others = _devices(where)
    return blocks.THREADS if first.platform == "cpu" and not others else 1


def side_by_side(f: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
    """Compiled calls on threads, which do not otherwise see this thread's JAX settings."""
    if len(jobs) == 1:
        return [f(jobs[0])]
    device = jax.default_device.value

    def call(job: Any) -> Any:
        with precise(), jax.default_device(device):
            return jax.block_until_ready(f(job))

    return blocks.side_by_side(call, jobs)


def block_rows(rows: int, wanted: int) -> int:
    """The longest block of at most `wanted` rows that divides padded rows evenly."""
    fewest = -(-rows // max(wanted, 8))
    return rows // next(count for count in range(fewest, rows + 1) if rows % count == 0)


def total(
    f: Callable[..., Any],
    arrays: Sequence[jax.Array],
    wanted: int,
    mesh: Mesh | None = None,
    combine: Callable[[Any, Any], Any] = jnp.add,
) -> Any:
    """Combine f(*block) over all blocks of rows on all devices, starting from zeros. Traceable."""

    def merge(a: Any, b: Any) -> Any:
        return jax.tree.map(combine, a, b)

    def on_device(*arrays: jax.Array) -> Any:
        rows = block_rows(len(arrays[0]), wanted)
        if rows == len(arrays[0]):
            return f(*arrays)
        stacks = [a.reshape(-1, rows, *a.shape[1:]) for a in arrays]
        traced = jax.jit(f)  # so that the shapes and the loop share one trace
        shapes = jax.eval_shape(traced, *[stack[0] for stack in stacks])
        zeros = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes)
        return jax.lax.scan(lambda sofar, b: (merge(sofar, traced(*b)), None), zeros, stacks)[0]

    def on_mesh(*arrays: jax.Array) -> Any:
        if combine is jnp.add:
            return jax.lax.psum(on_device(*arrays), "rows")
        parts = jax.lax.all_gather(on_device(*arrays), "rows")
        return jax.tree.map(lambda stacked: reduce(combine, stacked), parts)

    if mesh is None:
        return on_device(*arrays)
    specs: Any = {"in_specs": PartitionSpec("rows"), "out_specs": PartitionSpec()}
    return jax.shard_map(on_mesh, mesh=mesh, check_vma=False, **specs)(*arrays)


def spans_hosts(mesh: Mesh | None) -> bool:
    return mesh is not None and mesh.is_multi_process


def gather(value: Any, mesh: Mesh | None) -> list[Any]:
    """Every host's value, in process order. All hosts must call this together."""
    if not spans_hosts(mesh):
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    message = np.frombuffer(pickle.dumps(value), np.uint8)
    longest = int(process_allgather(np.int32(len(message))).max())
    padded = np.pad(message, (0, 2 ** longest.bit_length() - len(message)))
    return [pickle.loads(row.tobytes()) for row in process_allgather(padded)]


@contextmanager
def together(mesh: Mesh | None) -> Iterator[None]:
    """Raise one host's error on all of them. The block itself must not communicate."""
    if not spans_hosts(mesh):
        yield
        return
    failure = None
    try:
        yield
    except Exception as error:  # whatever it is, the other hosts would wait for ever
        failure = error
    for process, message in enumerate(gather(failure and str(failure), mesh)):
        if message is not None:
            raise ValueError(f"process {process}: {message}") from failure


def agree(settings: dict[str, Any], mesh: Mesh | None) -> None:
    """Refuse settings that differ between hosts, which would hang or mix two problems."""
    first, *others = gather(settings, mesh)
    for name in settings:
        if any(not np.array_equal(first[name], other.get(name)) for other in others):
            raise ValueError(f"{name} must be the same in every process")


def one_host(tool: str, mesh: Mesh | None) -> None:
    if spans_hosts(mesh):
        raise ValueError(
            f"{tool} cannot run on rows spread over several processes;"
            " sweep, descend, fit, check_gradient and kmeans can"
        )
