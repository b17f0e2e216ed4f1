"""PCIe, RDMA and the host's own parts, read from a file tree by the real collector."""

import json
import os
import threading
from unittest import mock

import pytest

from gpuready.checks import builtin_checks
from gpuready.collector import mounts
from gpuready.collector.sysfs import Sysfs
from gpuready.collector.tree import Tree
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.audit import audit
from gpuready.model.hardware.topology import topology
from gpuready.model.settings import settings
from gpuready.policy.host import BASELINE
from gpuready.reports import html
from gpuready.reports import topology as drawing
from gpuready.suite.run import HostEvidence, Suite
from gpuready.wanted.as_found import parts
from tests.support.command_line import run_here
from tests.support.gpu_servers import PCI, RDMA, Server, sampled
from tests.support.healthy_driver import BUS_IDS
from tests.support.healthy_health import report

AS_BUILT = {
    "cpus": 224,
    "memory_gib": 2016,
    "pcie_generation": 5,
    "pcie_width": 16,
    "rdma_ports": 2,
    "rdma_rate": 400,
}
POLICY = json.dumps({"hardware": AS_BUILT})


@pytest.fixture
def server(host):
    return Server(host)


def test_a_sound_server_passes_and_gives_its_policy(host, server):
    findings = host.audit(POLICY)
    assert host.problems(POLICY) == {}
    areas = ("pcie.", "rdma.", "hardware.")
    assert {findings[id].outcome for id in findings if id.startswith(areas)} == {"pass"}
    assert [each.values for each in parts(host.snapshot()) if each.section == "hardware"] == [
        [AS_BUILT]
    ]
    assert settings(host.snapshot())["hardware.memory"] == "about 2000 GiB"


def test_a_snapshot_from_before_these_probes_is_quiet_until_the_policy_asks(host):
    document = host.snapshot().model_dump()
    for name in ("pci-tree", "rdma-adapters", "host-parts", "error-counters"):
        del document["probes"][name]
    old = Snapshot.model_validate(document)
    assert {each.outcome for each in audit(old, BASELINE, builtin_checks()).findings} == {
        "pass",
        "skip",
    }
    asked = {
        each.id: each.outcome for each in audit(old, host.policy(POLICY), builtin_checks()).findings
    }
    assert asked["hardware.parts"] == asked["hardware.rdma"] == "unknown"


def test_a_link_is_judged_by_the_weaker_of_its_ends(host, server):
    server.link(server.switch(1), 4, 8)
    message = host.only("pcie.links", "warn").message
    assert (
        f"port {server.root_port(1)} to bridge {server.switch(1)} (above GPU {BUS_IDS[1]}"
        in message
    )
    assert message.endswith("is Gen4 x8, and can be Gen5 x16")
    server.set(server.root_port(1), max_link_speed="16.0 GT/s PCIe", max_link_width=8)
    assert host.problems() == {}


def test_an_idle_gpu_slows_its_own_link_and_its_port(host, server):
    server.link(BUS_IDS[0], 1, 8)
    server.link(server.gpu_port(0), 1, 8)
    assert host.audit(live=False)["pcie.links"].outcome == "pass"
    server.link(BUS_IDS[0], 1, 4)
    assert f"GPU {BUS_IDS[0]} is x4" in host.audit(live=False)["pcie.links"].message


def test_in_a_guest_only_like_cards_tell(host, server):
    host.write("/proc/cpuinfo", "flags\t\t: fpu hypervisor\n")
    server.link(server.switch(0), 1, 1)
    server.acs(server.gpu_port(0), 0x1D)
    server.link(server.card(0), 4, 16)
    server.link(server.card(1), 4, 16)
    assert host.problems() == {}
    server.link(server.card(1), 4, 4)
    found = host.only("pcie.links", "warn")
    assert server.card(1) in found.message and "Reseat" not in found.fix


def test_pcie_errors(host, server):
    server.errors(server.card(0), "correctable", 300)
    assert host.problems() == {}
    sampled(host, {server.gpu_port(1): {"aer_dev_correctable": 40}})
    assert f"(above GPU {BUS_IDS[1]}) has had 40" in host.only("pcie.errors", "warn").message
    server.errors(server.card(0), "fatal", 1)
    assert f"adapter {server.card(0)} has had 1 fatal" in host.only("pcie.errors").message


def test_acs_counts_only_between_a_gpu_and_its_adapter(host, server):
    server.acs(server.root_port(0), 0x1D)
    assert host.problems() == {}
    server.acs(server.adapter_port(1), 0x1D)
    assert f"setpci -s {server.adapter_port(1)}" in host.only("pcie.gpu-to-adapter", "warn").fix
    host.write(f"{PCI}/{server.adapter_port(1)}/config", bytes(64))
    host.only("pcie.gpu-to-adapter", "unknown")


def test_the_iommu_translates_for_an_adapter(host, server):
    server.set(server.card(0), **{"iommu_group/type": "DMA-FQ"})
    assert "iommu=pt" in host.only("pcie.gpu-to-adapter", "warn").fix


def test_one_setting_draws_one_warning(host, server):
    for bus_id in (*BUS_IDS, server.card(0), server.card(1)):
        server.set(bus_id, **{"iommu_group/type": "DMA-FQ"})
    host.only("gpus.peer-to-peer", "warn")
    assert host.audit()["pcie.gpu-to-adapter"].outcome == "skip"


def test_an_adapter_that_has_left_the_bus(host, server):
    host.link(f"{PCI}/{server.card(0)}/driver", "../../../bus/pci/drivers/mlx5_core")
    server.set(server.card(0), current_link_width=63, max_link_width=255)
    assert f"{server.card(0)} does not answer" in host.only("pcie.links", "warn").message


def test_numa(host, server):
    server.numa_node(1, 0)
    assert f"no memory, and holds GPU {BUS_IDS[1]}" in host.only("pcie.numa", "warn").message
    server.numa_node(1, 945)
    assert "node 1 has 945 GiB" in host.only("host.memory-even", "warn").message
    assert host.problems("hardware: {memory_gib: 2016}") == {}
    server.set(BUS_IDS[0], numa_node=-1)
    assert "no NUMA node" in host.audit()["pcie.numa"].message


def test_a_port_is_lost_if_it_was_in_use_or_its_like_are(host, server):
    server.unplug("mlx5_1")
    assert host.problems() == {}
    assert "1 RDMA ports are active at 400" in host.only("hardware.rdma", policy=POLICY).message
    server.unplug("mlx5_1", lid="0x29")
    assert host.audit(live=False)["rdma.ports"].message.startswith(
        "mlx5_1 port 1 is DOWN (Polling)"
    )
    server.port("mlx5_1", state="2: INIT", phys_state="5: LinkUp")
    assert "subnet manager" in host.only("rdma.ports", "warn").message
    for n in range(3):
        server.adapter(f"roce{n}", board="MT_1", layer="Ethernet")
    server.unplug("roce2")
    assert "roce2 port 1 is DOWN (Polling), and 2 similar" in host.audit()["rdma.ports"].message


def test_an_adapter_far_from_the_gpus_counts_once_it_has_been_on_the_fabric(host, server):
    server.set(server.card(1), numa_node=3)
    server.port("mlx5_1", state="2: INIT", lid="0xffff")
    assert host.problems() == {}
    server.unplug("mlx5_1", lid="0x29")
    assert "mlx5_1 port 1" in host.only("rdma.ports", "warn").message


def test_ports_that_do_not_count(host, server):
    for rail in (0, 1):
        second = server.card(rail)[:-1] + "1"
        path = [server.root_port(rail), server.switch(rail), server.adapter_port(rail), second]
        server.device(path, rail, "0x15b3", "0x020700")
        server.adapter(f"spare{rail}", second)
        server.unplug(f"spare{rail}")
    server.adapter("function", "0000:99:00.2")
    server.unplug("function", lid="0x30")
    host.link(f"{PCI}/0000:99:00.2/physfn", f"../{server.card(0)}")
    assert host.problems() == {}
    policy = "hardware: {rdma_devices: mlx5_0 spare1 mlx5_9}"
    message = host.only("hardware.rdma", policy=policy).message
    assert message == "spare1 has no active port; mlx5_9 is not there"


def test_efa_is_judged_by_its_carrier(host, server):
    host.link(f"{PCI}/{server.card(1)}/driver", "../../../bus/pci/drivers/efa")
    server.set(server.card(1), **{"net/eth1/carrier": 0})
    assert "mlx5_1 port 1 is DOWN (no carrier)" in host.only("rdma.ports", "warn").message


def test_a_slow_port_and_other_firmware(host, server):
    server.port("mlx5_1", rate="100 Gb/sec (1X NDR)")
    host.write(f"{RDMA}/mlx5_0/fw_ver", "28.39.1002\n")
    assert host.problems() == {"rdma.ports": "warn", "rdma.firmware": "warn"}
    found = host.audit("hardware: {rdma_rate: 400}")["hardware.rdma"]
    assert (found.outcome, found.message[:30]) == ("fail", "mlx5_1 port 1 runs at 100 Gb/s")


def test_a_ports_errors(host, server):
    server.port("mlx5_0", **{"counters/link_downed": 255, "counters/symbol_error": "N/A (no PMA)"})
    assert host.problems() == {}
    server.set(server.card(0), **{"net/ib0/carrier_down_count": 40})
    assert "40 losses of the carrier" in host.only("rdma.errors", "warn").message
    sampled(host, {"mlx5_0/1": {}, "mlx5_1/1": {"link_downed": 1}})
    assert host.only("rdma.errors").message == "mlx5_1 port 1 has had 1 loss of the link in 60 s"


def test_adapters_that_programs_cannot_open(host, server):
    host.remove("/sys/class/infiniband_verbs/uverbs-mlx5_0", f"{RDMA}/mlx5_1")
    message = host.only("rdma.usable", "warn").message
    assert "no verbs device for mlx5_0" in message and f"{server.card(1)} has no RDMA" in message


def test_gpu_direct_needs_one_of_two_routes(host, server):
    host.replace(
        "/proc/driver/nvidia/version", "Open Kernel Module for x86_64", "x86_64 Kernel Module"
    )
    assert "no DMA-BUF" in host.audit()["rdma.gpu-direct"].message
    host.write("/proc/modules", host.read("/proc/modules") + "nvidia_peermem 16384 0 - Live 0x0\n")
    assert host.audit()["rdma.gpu-direct"].outcome == "pass"


def test_missing_parts_fail_the_policy(host, server):
    host.write("/proc/meminfo", f"MemTotal: {(2016 - 64) << 20} kB\n")
    host.write("/sys/devices/system/cpu/online", "0-111\n")
    report(host, 1, max_link_gen=4, current_link_gen=4)
    findings = host.audit(POLICY)
    assert "112 CPUs" in findings["hardware.parts"].message
    assert "1952 GiB" in findings["hardware.parts"].message
    assert f"{BUS_IDS[1]} has a link of Gen4" in findings["hardware.pcie"].message


def test_memory_errors_and_drives(host):
    host.write("/sys/devices/system/edac/mc/mc1/ce_count", "12\n")
    host.write("/sys/class/nvme/nvme0/state", "live\n")
    host.write("/sys/block/md0/md/degraded", "0\n")
    findings = host.audit()
    assert findings["host.memory-errors"].outcome == findings["host.drives"].outcome == "pass"
    host.write("/sys/devices/system/edac/mc/mc1/ue_count", "1\n")
    host.write("/sys/class/nvme/nvme1/state", "dead\n")
    host.write("/sys/block/md0/md/degraded", "1\n")
    assert host.problems("hardware: {nvme_drives: 2}") == {
        "host.memory-errors": "fail",
        "host.drives": "warn",
        "hardware.parts": "fail",
    }


def test_mounts(host, monkeypatch):
    host.write(
        "/etc/fstab",
        "/dev/a / ext4 errors=remount-ro\n/dev/b /my\\040data/ xfs defaults\n/dev/c /scratch xfs\n"
        "/dev/d /spare ext4 nofail\n/dev/e /images ext4 ro\nhead:/home /home nfs defaults\n"
        "#/dev/f /old ext4 defaults\n/dev/g none swap sw\n"
        "head:/later /later/home nfs x-systemd.automount\n",
    )
    rows = {
        "/": "ext4 /dev/a ro,errors=remount-ro",
        "/my\\040data": "xfs /dev/b rw",
        "/images": "ext4 /dev/e ro",
        "/home": "nfs4 head:/home rw",
        "/tmp": "tmpfs tmpfs rw",
        "/later/home": "autofs systemd-1 rw",
    }
    host.write("/proc/1/mountinfo", "".join(f"2 1 8:1 / {at} rw - {rows[at]}\n" for at in rows))
    server_is_back = threading.Event()

    def statvfs(path):
        if path.endswith("/home"):
            server_is_back.wait()
        free = 0 if path.endswith("root/tmp") else 10**6
        return os.statvfs_result((4096, 4096, 10**6, free, free, 10**6, 10**6, 10**6, 0, 255))

    monkeypatch.setattr(mounts, "ANSWER_SECONDS", 1)
    with mock.patch("os.statvfs", statvfs):
        states = mounts.states(Sysfs(Tree(str(host.root))))
    server_is_back.set()
    assert states == {
        "/": "read-only",
        "/my data": "ok",
        "/scratch": "missing",
        "/images": "ok",
        "/home": "silent",
        "/later/home": "ok",
        "/tmp": "full",
    }
    host.probe(mounts.PROBE, states)
    assert "/scratch is in /etc/fstab, and is not mounted" in host.only("host.mounts").message
    host.probe(mounts.PROBE, {"/": "ok"})
    assert host.audit()["host.mounts"].outcome == "pass"


def test_the_tree_marks_only_the_bad_link(host, server):
    server.link(server.card(1), 5, 8)
    lines = drawing.render("gpu01", topology(host.snapshot())).splitlines()
    assert [line.split()[:4] for line in lines[1:4]] == [
        ["NUMA", "node", "0", "112"],
        ["└─", "switch", server.switch(0), "Gen5"],
        ["├─", "GPU", "0", BUS_IDS[0]],
    ]
    (marked,) = (line for line in lines if "<-" in line)
    assert "mlx5_1" in marked and "Gen5 x8, and can be Gen5 x16" in marked


def test_the_page_draws_alike_hosts_once_and_keeps_their_words_text(host, server):
    server.port("mlx5_0", link_layer="<b>")
    suite, snapshot = Suite(builtin_checks(), {"pcie.links"}), host.snapshot()
    page = html.render(
        [suite.judge_one(HostEvidence(name, (), BASELINE, snapshot)) for name in "ab"]
    )
    assert page.count(f"<td>{server.card(0)}</td>") == 1
    assert "&lt;b&gt; 400 Gb/s" in page


def test_the_command_draws_a_tree_or_says_why_not(host, server, capsys):
    def topology_of(root, *more):
        return run_here(capsys, "gpus", "--topology", "--root", root, *more)

    server.unplug("mlx5_1", lid="0x29")
    (drawn,) = topology_of(host.root, "--format", "json").hosts.values()
    assert [each["name"] for each in drawn["topology"] if each["fault"]] == ["mlx5_1"]
    host.remove("/sys")
    result = topology_of(host.root)
    assert result.status == 3 and "shows no GPU" in result.out


def test_a_link_that_is_slow_under_load_fails_the_policy(host, server):
    report(host, 1, current_link_gen=1)
    assert host.problems(POLICY) == {}
    report(host, 1, gpu_util="98 %")
    assert host.problems(POLICY) == {"hardware.pcie": "fail", "health.pcie-speed": "warn"}


def test_a_front_end_port_does_not_stand_in_for_a_lost_rail(host, server):
    server.adapter("front", board="MT_1", layer="Ethernet")
    [[learned]] = (each.values for each in parts(host.snapshot()) if each.section == "hardware")
    policy = json.dumps({"hardware": learned})
    assert host.problems(policy) == {}
    server.unplug("mlx5_1")
    assert host.problems(policy) == {"hardware.rdma": "fail"}


@pytest.mark.parametrize(
    "folder, outcome, unmounts",
    [("/", "fail", False), ("/var", "fail", False), ("/a", "warn", True)],
)
def test_the_systems_own_mounts_are_never_to_be_unmounted(host, folder, outcome, unmounts):
    host.probe(mounts.PROBE, {folder: mounts.STALE})
    assert ("umount" in host.only("host.mounts", outcome).fix) == unmounts


def test_a_narrowed_link_above_a_gpu_fails_the_policy_unless_it_is_built_so(host, server):
    server.link(server.switch(1), 5, 4)
    assert host.problems(POLICY) == {"hardware.pcie": "fail", "pcie.links": "warn"}
    server.set(server.root_port(1), max_link_width=4)
    assert host.problems(POLICY) == {}
