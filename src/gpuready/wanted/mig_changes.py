"""What takes one GPU from the MIG layout that it has to the one that it should have."""

from typing import NamedTuple

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.sharing import mig
from gpuready.model.sharing.mig_fit import Place, arrange
from gpuready.model.sharing.mig_users import users_of_gpu, users_of_instances
from gpuready.parsers.mig import Instance
from gpuready.policy.mig import Layout


class GpuChange(NamedTuple):
    """In the order in which it is done."""

    gpu: mig.MigGpu
    layout: Layout
    destroy: tuple[Instance, ...] = ()
    mode: bool | None = None
    """The mode to ask for. Instances are created only once the GPU is seen to be in it."""
    complete: tuple[Instance, ...] = ()
    """Those that lack their compute instance."""
    create: tuple[Place, ...] = ()
    users: tuple[str, ...] = ()
    """The running work that forbids it."""

    @property
    def takes_devices_away(self) -> bool:
        return self.mode is not None or any(instance.compute for instance in self.destroy)


def change_for(host: Snapshot, gpu: mig.MigGpu, layout: Layout) -> GpuChange | None:
    """None if the GPU has the layout, or only waits for a reset. The layout must fit."""
    wants_on, existing = bool(layout), mig.instances(host, gpu)
    if gpu.will_be_on != wants_on:
        destroy = () if wants_on else tuple(existing)
        users = users_of_gpu(host, gpu) or _names(users_of_instances(host, gpu))
        return GpuChange(gpu, layout, destroy, mode=wants_on, users=tuple(users))
    if not (wants_on and gpu.is_on):
        return None

    offered, in_use = mig.profiles(host, gpu), users_of_instances(host, gpu)
    around_users = arrange(layout, offered, existing, in_use)
    way = around_users or arrange(layout, offered, existing)
    assert way
    in_the_way = {each.id: in_use[each.id] for each in way.destroy if each.id in in_use}
    complete = tuple(each for each in way.keep if not each.compute)
    if not (way.destroy or complete or way.create):
        return None
    return GpuChange(
        gpu, layout, way.destroy, None, complete, way.create, tuple(_names(in_the_way))
    )


def _names(users: dict[int, list[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in users.values() for name in names))
