"""A helper for programs that use Monarch."""

from typing import Any

from torchstore import _limits
from torchstore._errors import InvalidInput

__all__ = ["spawn_actors"]


async def spawn_actors(
    num_processes: int, actor_cls: type, name: str, mesh: Any = None, **init_args: Any
) -> Any:
    """Starts that many actors and returns their mesh.

    They run in new processes of this host or of a host mesh, or in the first of a process mesh.
    """
    from monarch.actor import HostMesh, this_host

    count = _limits.integer("num_processes", num_processes, 1)
    mesh = this_host() if mesh is None else mesh
    if isinstance(mesh, HostMesh):
        mesh = mesh.spawn_procs(per_host={"gpus": -(-count // mesh.size())})
    if mesh.size() < count:
        raise InvalidInput(f"the mesh has {mesh.size()} processes, fewer than {count}")
    if mesh.size() > count:
        mesh = mesh.flatten("gpus").slice(gpus=slice(0, count))
    return mesh.spawn(name, actor_cls, **init_args)
