import pytest

from tests.support.command_line import run_here
from tests.support.cri import MAIN, add_network, add_slurm, make_node, prepare_to_join, run_slurmd
from tests.support.healthy_driver import BUS_IDS, KERNEL, MODULE

NEWER = KERNEL.replace("57", "63")
WANTS = "/etc/systemd/system/multi-user.target.wants"
VERSION = ("--kubernetes-version", "1.34")


@pytest.fixture
def node(host):
    prepare_to_join(host)
    make_node(host, config=None)
    return host


@pytest.fixture
def preflight(capsys, tmp_path):
    def run(host, *arguments):
        host.snapshot().save(tmp_path / "gpu01.json")
        source = ("--snapshot", tmp_path / "gpu01.json")
        return run_here(capsys, "preflight", *source, *arguments)

    return run


def boot_a_newer_kernel(host):
    host.write(f"/boot/vmlinuz-{NEWER}")
    host.write(f"/boot/initrd.img-{NEWER}")
    host.mkdir(f"/usr/lib/modules/{NEWER}/build")
    host.replace("/boot/grub/grub.cfg", KERNEL, NEWER)


def await_a_reboot(host):
    boot_a_newer_kernel(host)
    for path in (MODULE, MODULE.replace("nvidia.ko", "nvidia-uvm.ko")):
        host.write(path.replace(KERNEL, NEWER))
    listing = f"/usr/lib/modules/{KERNEL}/modules.dep"
    host.write(listing.replace(KERNEL, NEWER), host.read(listing))
    host.commands[f"modinfo {MODULE.replace(KERNEL, NEWER)}"] = host.commands[f"modinfo {MODULE}"]


def use_flannel_without_br_netfilter(host):
    add_network(host, "flannel")
    host.remove("/proc/sys/net/bridge")


BREAKAGES = [
    ("containerd.cri-enabled", lambda h: h.write(MAIN, 'disabled_plugins = ["cri"]\n')),
    ("preflight.swap", lambda h: h.write("/proc/swaps", "Filename\n/swap.img file 1 0 -2\n")),
    ("preflight.swap", lambda h: h.write("/etc/fstab", "/swap.img none swap sw 0 0\n")),
    ("preflight.forwarding", lambda h: h.write("/proc/sys/net/ipv4/ip_forward", "0\n")),
    ("preflight.swap", lambda h: h.link(f"{WANTS}/zramswap.service", "/lib/zramswap.service")),
    ("preflight.swap", lambda h: h.write("/etc/systemd/zram-generator.conf", "[zram0]\n")),
    ("preflight.kernel-modules", use_flannel_without_br_netfilter),
    ("preflight.kubelet", lambda h: h.write("/etc/kubernetes/kubelet.conf")),
    ("preflight.kubelet", lambda h: h.write("/proc/sys/kernel/hostname", "gpu_01\n")),
    ("preflight.kubelet", lambda h: h.remove("/usr/sbin/mount")),
    ("preflight.ports", lambda h: h.write("/proc/net/tcp6", "0: 0000:280A 0:0 0A\n")),
    ("preflight.clock", lambda h: h.probe("clock", {"synchronised": False})),
    ("preflight.cgroup-controllers", lambda h: h.write("/sys/fs/cgroup/cgroup.controllers", "cpu")),
    ("preflight.kubelet", lambda h: make_node(h, config=None, version="1.35.0")),
    ("preflight.no-reboot-pending", lambda h: h.write("/run/reboot-required")),
    ("preflight.no-reboot-pending", await_a_reboot),
    ("preflight.next-boot-keeps-driver", boot_a_newer_kernel),
]


def test_a_ready_host_goes(node, preflight):
    ending = preflight(node, *VERSION)
    assert (ending.status, ending.out.splitlines()[-1]) == (0, "GO     gpu01 (kubernetes)")
    findings = preflight(node, "--format", "json").findings()
    assert {f["outcome"] for id, f in findings.items() if id.startswith("preflight.")} == {"pass"}


@pytest.mark.parametrize("blocker, breakage", BREAKAGES)
def test_each_breakage_is_the_one_blocker(node, preflight, blocker, breakage):
    breakage(node)
    ending = preflight(node, *VERSION, "--format", "json")
    report = ending.hosts["gpu01"]
    assert (ending.status, report["verdict"], report["blockers"]) == (1, "no-go", [blocker])
    assert report["findings"][0]["id"] == blocker


@pytest.mark.parametrize("plugin, outcome", [(None, "warn"), ("aws-cni", "pass")])
def test_br_netfilter_blocks_only_where_the_network_needs_it(node, preflight, plugin, outcome):
    node.remove("/proc/sys/net/bridge")
    if plugin:
        add_network(node, plugin)
    ending = preflight(node, *VERSION, "--format", "json")
    assert (ending.status, ending.findings()["preflight.kernel-modules"]["outcome"]) == (0, outcome)


def test_a_joined_node_has_one_blocker_for_one_cause(node, preflight):
    make_node(node)
    node.write("/proc/swaps", "Filename\n/swap.img file 1 0 -2\n")
    node.unit("kubelet.service", ActiveState="activating", SubState="auto-restart")
    assert preflight(node, "--format", "json").hosts["gpu01"]["blockers"] == ["preflight.swap"]


def test_a_slurm_node_goes_with_its_clusters_settings_but_not_with_a_failed_slurmd(host, preflight):
    add_slurm(host)
    run_slurmd(host)
    host.probe("clock", {"synchronised": True})
    host.write("/etc/slurm/cgroup.conf", "ConstrainCores=yes\n")
    assert preflight(host, "--slurm").status == 0
    host.write("/etc/slurm/cgroup.conf", "ConstrainDevices=yes\n")
    host.stop_daemon("slurmd")
    host.unit("slurmd.service", ActiveState="failed")
    assert preflight(host, "--slurm").out.endswith("(slurm): slurm.slurmd-running\n")


def test_a_host_whose_gpus_all_belong_to_virtual_machines_does_not_go(node):
    node.remove("/proc/driver")
    for bus_id in BUS_IDS:
        node.link(f"/sys/bus/pci/devices/{bus_id}/driver", "../../drivers/vfio-pci")
    assert node.audit(profiles=["kubernetes"])["preflight.gpus"].outcome == "fail"


def test_a_bundled_containerd_that_serves_no_cri(node):
    node.daemon("k3s-agent")
    node.probe("k3s-cri", status="absent")
    node.remove("/usr/bin/kubelet", "/usr/lib/systemd/system/kubelet.service")
    node.write("/var/lib/rancher/k3s/agent/etc/containerd/config.toml", node.read(MAIN))
    finding = node.audit(profiles=["kubernetes"])["preflight.cri-answers"]
    assert (finding.outcome, finding.fix) == ("fail", "systemctl restart k3s.service")


def test_blockers_come_before_the_verdict(node, preflight):
    node.probe("clock", {"synchronised": False})
    lines = preflight(node).out.splitlines()
    assert lines[0].startswith("FAIL    preflight.clock")
    assert lines[-1] == "NO-GO  gpu01 (kubernetes): preflight.clock"


def test_unknown_is_a_no_go(node, preflight):
    node.probe("containerd-cri", status="denied")
    ending = preflight(node, "--format", "json")
    assert (ending.status, ending.hosts["gpu01"]["verdict"]) == (3, "no-go")


def test_files_alone_are_a_no_go(node, capsys):
    ending = run_here(capsys, "preflight", "--root", node.root, "--format", "json")
    (report,) = ending.hosts.values()
    assert report["verdict"] == "no-go"
    assert ending.findings()["preflight.cri-answers"]["outcome"] == "unknown"


def test_a_warning_blocks_only_when_asked_to(host, preflight):
    prepare_to_join(host)
    ending = preflight(host, *VERSION)
    assert ending.status == 0 and "no kubelet is installed yet" in ending.out
    ending = preflight(host, *VERSION, "--fail-on", "warn")
    assert ending.status == 1 and "NO-GO" in ending.out


def test_a_slurm_node_is_recognised_and_asked_only_what_slurm_needs(host, preflight):
    add_slurm(host)
    host.probe("clock", {"synchronised": True})
    assert preflight(host).out.endswith("\nGO     gpu01 (slurm)\n")
    host.write("/etc/slurm/cgroup.conf", "ConstrainDevices=no\n")
    assert preflight(host, "--slurm").out.endswith("(slurm): slurm.devices-constrained\n")
    host.write("/proc/sys/kernel/hostname", "gpu09\n")
    assert "preflight.slurm-node" in preflight(host, "--slurm").out.splitlines()[-1]


@pytest.mark.parametrize("arguments", [("--kubernetes-version", "latest"), ("--fail-on", "high")])
def test_bad_usage(capsys, arguments):
    ending = run_here(capsys, "preflight", *arguments)
    assert ending.status == 2 and arguments[0] in ending.err


def test_what_only_kubernetes_minds_hides_no_check_of_a_slurm_node(host, preflight):
    prepare_to_join(host)
    add_slurm(host)
    host.write("/proc/sys/net/ipv4/ip_forward", "0\n")
    ending = preflight(host, "--slurm", "--no-verify", "--format=json")
    assert [id for id, each in ending.findings().items() if each.get("caused_by")] == []
