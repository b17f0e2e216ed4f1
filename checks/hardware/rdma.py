"""InfiniBand, RoCE and EFA."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from gpuready.checks.common.hardware import hands_on, nothing_seen, over_limits
from gpuready.collector.topics.hardware import ADAPTERS
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, passed, skipped, unknown, warned
from gpuready.model.driver import driver
from gpuready.model.hardware import counters, pcie, rdma
from gpuready.model.hardware.gpus import loaded_modules
from gpuready.model.host.system import in_container, running_kernel
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import counted, some
from gpuready.text.versions import natural_order

_CABLE = "# Check the cable, its transceivers and the switch's port."
_SUBJECT = "RDMA adapters"
_PEER_MEMORY_MODULES = {"nvidia_peermem", "nv_peer_mem"}
_FIRST_KERNEL_WITH_DMA_BUF = "5.12"


@check(
    id="rdma.ports",
    severity="high",
    why="A node with one rail fewer than its peers fails or slows every job that includes it.",
    fix=_CABLE,
)
def ports(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No RDMA port that is in use is down, or slower than similar ports."""
    adapters = rdma.adapters(host)
    if not adapters:
        yield nothing_seen(host, ADAPTERS, _SUBJECT)
        return
    if active := rdma.active_ports(host):
        yield passed(f"{counted(len(active), 'port')} active")
    if unread := [str(port) for each in adapters for port in each.ports if not port.state]:
        host.require_live("the RDMA ports' state")
        yield unknown(f"could not read the state of {some(unread)}")
    for port, sign in rdma.lost_ports(host).items():
        is_cabled = port.physical_state == "LinkUp"
        advice = "# Check that the fabric's subnet manager runs.\nsminfo" if is_cabled else _CABLE
        yield warned(f"{port} is {port.condition}, and {sign}", hands_on(host, advice))
    for port, usual in rdma.slow_ports(host).items():
        message = f"{port} runs at {port.rate:g} Gb/s, and similar ports at {usual:g}"
        yield warned(message, hands_on(host, _CABLE))


@check(
    id="rdma.errors",
    severity="high",
    why="A port that flaps or damages packets stalls collectives until they time out.",
    fix=_CABLE,
)
def errors(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No active RDMA port flaps, or has more errors than a healthy one does."""
    totals = counters.kernel_totals(host)
    parts = {f"{port.adapter}/{port.number}": port for port in rdma.active_ports(host)}
    if not parts.keys() & totals.keys():
        yield nothing_seen(host, ADAPTERS, "the RDMA ports' error counters")
        return
    yield passed("errors are within their limits")
    for part, port in parts.items():
        yield from over_limits(host, "rdma", part, totals.get(part, {}), str(port), _CABLE)


@check(
    id="rdma.firmware",
    severity="low",
    why="A card that was swapped in with other firmware can behave unlike its neighbours.",
    fix="# Bring the cards to one version, with their vendor's tool.",
)
def firmware(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """RDMA adapters of one model have the same firmware."""
    boards: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for each in rdma.adapters(host):
        if each.board and each.firmware:
            boards[each.board][each.firmware].append(each.name)
    for board, versions in boards.items():
        if len(versions) == 1:
            yield passed("like adapters have the same firmware")
            continue
        rarest_first = sorted(versions.items(), key=lambda each: len(each[1]))
        listed = "; ".join(f"{version} on {some(names)}" for version, names in rarest_first)
        yield warned(f"the {board} adapters differ in firmware: {listed}", hands_on(host, ""))


@check(
    id="rdma.usable",
    severity="high",
    why="Without an adapter's drivers, NCCL falls back to TCP and says so only in its debug log.",
    fix="modprobe ib_uverbs  # and add it to kernel.modules in the policy",
)
def usable(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Programs can open each InfiniBand or compute adapter."""
    host.require_live("the RDMA drivers")
    if in_container(host):
        return
    adapters = rdma.adapters(host)
    working = [each for each in adapters if each.is_compute and each.active_ports]
    if closed := [each.name for each in working if not each.has_verbs]:
        yield warned(f"there is no verbs device for {some(closed)}")
    elif working:
        yield passed("each active adapter has a verbs device")
    known = {each.bus_id for each in adapters}
    for card in pcie.of_kind(host, "adapter"):
        is_spare = card.is_passed_through or rdma.manages_switches(host, card.bus_id)
        # Where no card has its driver, the site does not use RDMA.
        if card.bus_id not in known and working and not is_spare:
            yield warned(
                f"InfiniBand {card} has no RDMA device: its driver has not started it",
                f"journalctl -k -b --grep {shlex.quote(card.bus_id)}",
            )


@check(
    id="rdma.gpu-direct",
    severity="medium",
    why="Without GPUDirect RDMA, all traffic between hosts is copied through their main memory.",
    fix="# Use the open module on Linux 5.12 or later. Or, with NVIDIA's OFED or DOCA, add"
    " nvidia-peermem\n# to driver.modules in the policy.",
    requires=["driver.loaded"],
)
def gpu_direct(host: Snapshot, policy: HostPolicy) -> Verdict:
    """An adapter beside a GPU can reach its memory, through DMA-BUF or a peer memory module."""
    # EFA's driver brings a route of its own.
    beside = [each for each in rdma.adapters(host) if each.gpus_beside and not each.is_efa]
    is_used = any(each.is_compute and each.active_ports for each in beside)
    if not is_used or not (module := driver.loaded_driver(host)):
        return skipped("no active adapter shares a PCIe switch with a GPU")
    if found := _PEER_MEMORY_MODULES & loaded_modules(host):
        return passed(f"{min(found)} is loaded")
    kernel = running_kernel(host)
    if module.flavour != "open":
        return warned("nvidia_peermem is not loaded, and the proprietary module has no DMA-BUF")
    if natural_order(kernel) < natural_order(_FIRST_KERNEL_WITH_DMA_BUF):
        return warned(f"nvidia_peermem is not loaded, and Linux {kernel} is too old for DMA-BUF")
    return passed("the open module offers DMA-BUF")
