"""What `prepare` and the site's own sysctls, modules and limits plan, and how they are judged."""

import json
from unittest import mock

import pytest
import yaml

from gpuready.errors import InputError
from gpuready.operations.host_settings import modules, swap, sysctls
from gpuready.runner.undo import Rollback
from gpuready.wanted import kernel_modules, limits
from gpuready.wanted.sysctls import JOIN_FILE as SYSCTL_FILE
from gpuready.wanted.sysctls import OWN_FILE as OWN_SYSCTLS
from tests.support.command_line import run_here
from tests.support.cri import add_slurm, make_node, prepare_to_join, run_slurmd
from tests.support.planning import plan, planning_context, summaries

KUBERNETES = "cluster: {kubernetes: {prepare: true, runtime_class: true}}"
SLURM = "cluster: {slurm: {prepare: true}}"
INSTANCES, WATCHES = (f"fs.inotify.max_user_{each}" for each in ("instances", "watches"))
DROP_INS = "/etc/systemd/system/containerd.service.d"
LIMITS = f"{DROP_INS}/{limits.JOIN_FILE}"
CHRONY = "/etc/chrony/chrony.conf"


def set_now(host, name, value):
    host.write(f"/proc/sys/{name.replace('.', '/')}", f"{value}\n")


def run_with_memlock(host, unit, amount):
    host.unit(unit, MainPID="900")
    host.write("/proc/900/comm", unit.replace(".service", "\n"))
    host.write("/proc/900/limits", f"Max locked memory         {amount}     {amount}     bytes\n")


@pytest.fixture
def stock(host):
    prepare_to_join(host)
    host.remove("/etc/sysctl.d", "/proc/sys/net/bridge")
    for name, value in {"net.ipv4.ip_forward": 0, INSTANCES: 128, WATCHES: 8192}.items():
        set_now(host, name, value)
    host.unit("chrony.service", "[Service]\nExecStart=/usr/sbin/chronyd\n", enabled=True)
    host.write(CHRONY, "pool ntp.example.org iburst\nmakestep 1 3")
    return host


def added(events, path):
    """The lines that a plan adds to a file, without its comments."""
    diffs = [each.diff for each in events if each.summary.endswith(f" {path}")]
    lines = [line[1:] for diff in diffs for line in diff.splitlines() if line.startswith("+")]
    return [line for line in lines if line and not line.startswith("# ")]


def carry_out(host, policy):
    """Writes the files that a plan would create, and gives the kernel their values."""
    events = plan(host, policy, restart=True)
    for path in (each[7:] for each in summaries(events) if each.startswith("create ")):
        diff = next(each.diff for each in events if each.summary == f"create {path}")
        host.write(path, "".join(f"{line[1:]}\n" for line in diff.splitlines()[1:]))
    for line in added(events, SYSCTL_FILE):
        set_now(host, *line.split(" = "))


def test_a_stock_host_is_prepared_once(stock):
    assert stock.problems(KUBERNETES).keys() == {"kernel.modules", "host.limits"}
    events = plan(stock, KUBERNETES, restart=True)
    assert "load br_netfilter" in summaries(events)
    assert any(f"{INSTANCES} to 8192 (now 128)" in each for each in summaries(events))
    assert added(events, kernel_modules.JOIN_FILE) == ["overlay", "br_netfilter"]
    assert added(events, LIMITS) == ["[Service]", "LimitMEMLOCK=infinity"]
    assert any(each.startswith("restart containerd.service") for each in summaries(events))

    carry_out(stock, KUBERNETES)
    assert stock.problems(KUBERNETES) == {}
    assert summaries(plan(stock, KUBERNETES)) == []


def test_nothing_is_set_without_prepare(stock):
    stock.write("/proc/swaps", "Filename\n/swap.img file 1 0 -2\n")
    assert summaries(plan(stock, KUBERNETES.replace("prepare: true, ", ""))) == []


def test_a_sites_higher_values_are_kept(stock):
    stock.write("/etc/sysctl.d/60-site.conf", f"{INSTANCES}=65535\n")
    set_now(stock, WATCHES, 1048576)
    events = plan(stock, KUBERNETES)
    assert [line for line in added(events, SYSCTL_FILE) if "inotify" in line] == [
        f"{WATCHES} = 1048576"
    ]
    assert any(f"{INSTANCES} to 65535 (now 128)" in each for each in summaries(events))


def test_our_file_gives_way_to_a_higher_value_that_the_site_adds_later(stock):
    carry_out(stock, KUBERNETES)
    stock.write("/etc/sysctl.d/60-site.conf", f"{INSTANCES}=65535\n")
    assert "at least 65535" in stock.only("kernel.sysctls", policy=KUBERNETES).message
    [edit] = [each for each in plan(stock, KUBERNETES) if each.summary == f"edit {SYSCTL_FILE}"]
    assert f"-{INSTANCES} = 8192" in edit.diff


@pytest.mark.parametrize(
    "path, text, says",
    [
        ("/etc/sysctl.d/zzz.conf", "net/ipv4/ip_forward=0\n", "is read after"),
        ("/etc/modprobe.d/cis.conf", "install overlay /bin/true\n", "keeps overlay from loading"),
        (f"{DROP_INS}/zzz.conf", "[Service]\nLimitMEMLOCK=64M\n", "sets memlock too low"),
        ("/etc/security/limits.d/zzz.conf", "* hard nofile 4096\n", "sets nofile too low"),
    ],
)
def test_a_file_that_would_undo_it_refuses_the_host_before_any_change(stock, path, text, says):
    stock.write(path, text)
    [stop] = plan(stock, f"{KUBERNETES}\ndriver:\nkernel: {{limits: {{nofile: 65535}}}}")
    assert stop.kind == "stopped" and path in stop.summary and says in stop.summary


def test_swap_that_memory_has_no_room_for_refuses_the_host_before_any_change(stock):
    stock.write("/proc/swaps", "Filename\n/swap.img file 1 0 -2\n")
    sizes = {"MemAvailable": 4096, "SwapTotal": 8192, "SwapFree": 5120}
    stock.write("/proc/meminfo", "".join(f"{name}:  {kib} kB\n" for name, kib in sizes.items()))
    [stop] = plan(stock, f"{KUBERNETES}\ndriver:")
    assert "holds 3 MiB and only 4 MiB" in stop.summary


def test_swap_goes_off_and_its_line_stays_so_that_systemd_seeks_no_other(stock):
    stock.write("/proc/swaps", "Filename\n/swap.img file 1 0 -2\n")
    spare = "/spare none swap sw,noauto 0 0\n"
    ours = "/swap.img\tnone swap sw 0 0\n/dev/b none swap\n"
    stock.write("/etc/fstab", f"/dev/a /swap ext4 defaults 0 1\n{spare}{ours}")
    events = plan(stock, KUBERNETES)
    assert added(events, "/etc/fstab") == [
        "/swap.img\tnone swap sw,noauto 0 0",
        "/dev/b none swap noauto",
    ]
    assert [each for each in summaries(events) if "swap" in each] == ["turn off swap (/swap.img)"]
    assert stock.problems(KUBERNETES)["kubernetes.swap"] == "fail"

    make_node(stock, config="cgroupDriver: systemd\nfailSwapOn: false\n")
    assert not [each for each in summaries(plan(stock, KUBERNETES)) if "swap" in each]


def test_swap_that_fstab_does_not_explain_is_masked(stock):
    stock.write("/usr/lib/systemd/zram-generator.conf", "[zram0]\n")
    assert "create /etc/systemd/system/swap.target" in summaries(plan(stock, KUBERNETES))
    stock.write("/etc/systemd/system/swap.target")
    assert "kubernetes.swap" not in stock.problems(KUBERNETES)


def test_a_host_with_no_time_service_gets_chrony(stock):
    stock.remove("/usr/lib/systemd/system/chrony.service")
    assert "install chrony" not in summaries(plan(stock, SLURM))
    assert "host.time-service" not in stock.problems(SLURM)
    stock.probe("clock", {"synchronised": False})
    assert any(each.startswith("install chrony") for each in summaries(plan(stock, SLURM)))
    assert stock.problems(SLURM)["host.time-service"] == "fail"


def test_a_ptp_service_that_is_only_installed_is_not_started(stock):
    stock.remove("/usr/lib/systemd/system/chrony.service")
    stock.unit("phc2sys.service", "[Service]\n", ActiveState="inactive")
    stock.probe("clock", {"synchronised": False})
    assert any(each.startswith("install chrony") for each in summaries(plan(stock, SLURM)))


def test_time_servers_are_added_to_the_sites(stock):
    policy = "cluster: {time_servers: ntp.example.org 10.0.0.1}"
    assert "10.0.0.1" in stock.only("host.time-service", policy=policy).message
    events = plan(stock, policy)
    assert added(events, CHRONY) == ["server 10.0.0.1 iburst"]
    assert summaries(events)[-1].startswith("restart chrony.service")
    stock.write(CHRONY, f"{stock.read(CHRONY)}\nserver 10.0.0.1\n")
    assert (stock.problems(policy), summaries(plan(stock, policy))) == ({}, [])
    stock.probe("clock", {"synchronised": False})
    stock.only("host.time-service", "warn", policy)


def test_slurmd_and_logins_get_locked_memory_before_slurmd_is_installed(stock):
    events = plan(stock, SLURM)
    assert "LimitMEMLOCK=infinity" in added(events, LIMITS.replace("containerd", "slurmd"))
    logins = added(events, f"{limits.LOGIN_FOLDER}/{limits.JOIN_FILE}")
    assert logins == ["* soft memlock unlimited", "* hard memlock unlimited"]
    carry_out(stock, SLURM)
    assert stock.problems(SLURM, profiles=["slurm"]) == {"preflight.slurm-node": "warn"}


def test_the_sites_own_sysctls_and_modules(stock):
    policy = """
        kernel:
          sysctls: {net.ipv4.tcp_rmem: 1 2  3, net.ipv4.conf.ib0/8001.arp_ignore: true}
          modules: ib-umad
    """
    assert "no file in modules-load.d" in stock.only("kernel.modules", policy=policy).message
    stock.write(kernel_modules.OWN_FILE, "ib_umad\n")
    assert stock.only("kernel.modules", policy=policy).message == "ib-umad is not loaded"
    stock.write("/proc/modules", stock.read("/proc/modules") + "ib_umad 1 0 - Live 0x0\n")
    lines = added(plan(stock, policy), OWN_SYSCTLS)
    stock.write(OWN_SYSCTLS, "\n".join(lines))
    stock.write("/proc/sys/net/ipv4/tcp_rmem", "1\t2\t3\n")
    stock.write("/proc/sys/net/ipv4/conf/ib0.8001/arp_ignore", "0\n")
    assert "arp_ignore is 0; wanted 1" in stock.only("kernel.sysctls", policy=policy).message
    stock.write("/proc/sys/net/ipv4/conf/ib0.8001/arp_ignore", "1\n")
    assert stock.problems(policy) == {}
    assert f"remove {OWN_SYSCTLS}" in summaries(plan(stock, "kernel: {sysctls: {}}"))


def test_no_limit_is_lowered(stock):
    policy = "kernel: {limits: {nofile: 65535, stack: 64M, memlock: 1G}}"
    stock.write("/etc/systemd/system.conf.d/a.conf", "[Manager]\nDefaultLimitMEMLOCK=2G\n")
    stock.write(f"{DROP_INS}/override.conf", "[Service]\nLimitNOFILE=1024:infinity\n")
    stock.write("/etc/security/limits.conf", "* - nofile 100000\n*  hard memlock unlimited\n")
    events = plan(stock, policy)
    assert added(events, f"{DROP_INS}/{limits.OWN_FILE}")[1:] == [
        "LimitNOFILE=65535:infinity",
        "LimitSTACK=67108864:infinity",
    ]
    assert added(events, f"{limits.LOGIN_FOLDER}/{limits.OWN_FILE}") == [
        "* soft memlock 1048576",
        "* hard memlock unlimited",
        "* soft stack 65536",
        "* hard stack unlimited",
    ]
    stock.only("host.limits", policy=policy)
    carry_out(stock, policy)
    assert stock.problems(policy) == {}
    taken_back = summaries(plan(stock, "kernel: {limits: {}}"))
    assert f"remove {DROP_INS}/{limits.OWN_FILE}" in taken_back


def test_a_daemon_that_still_runs_with_the_old_limit_is_restarted(stock):
    carry_out(stock, KUBERNETES)
    run_with_memlock(stock, "containerd.service", 8388608)
    assert "8 MiB" in stock.only("host.limits-running", policy=KUBERNETES).message
    assert "it runs with memlock 8 MiB" in summaries(plan(stock, KUBERNETES))[-1]
    run_with_memlock(stock, "containerd.service", "unlimited")
    assert stock.audit(KUBERNETES)["host.limits-running"].outcome == "pass"


@pytest.mark.parametrize("live", [True, False])
def test_rdma_needs_locked_memory_with_no_policy(host, live):
    unit = "slurmd.service"
    add_slurm(host)
    run_slurmd(host)
    run_with_memlock(host, unit, 8388608)
    assert host.audit(live=live)["host.locked-memory"].outcome == "skip"
    host.mkdir("/sys/class/infiniband/mlx5_0")
    assert unit in host.only("host.locked-memory", "warn", among="host.", live=live).message
    run_with_memlock(host, unit, "unlimited")
    assert host.audit(live=live)["host.locked-memory"].outcome == "pass"


@pytest.mark.parametrize(
    "text",
    [
        "kernel: {sysctls: {vm/../../x: 1}}",
        "kernel: {sysctls: {vm.//.x: 1}}",
        'kernel: {sysctls: {vm.a: "1\\nkernel.b = 2"}}',
        'kernel: {sysctls: {vm.a: ">= many"}}',
        "kernel: {modules: ['-r']}",
        "kernel: {limits: {nofile: 99999999}}",
        "kernel: {limits: {memlock: lots}}",
        "cluster: {time_servers: ['a;b']}",
    ],
)
def test_bad_values_are_refused(host, text):
    with pytest.raises(InputError, match=r"policy\.yaml:1"):
        host.policy(text)


@pytest.mark.parametrize(
    "flags, cluster",
    [
        (("--kubernetes", "1.30"), {"kubernetes": {"version": "1.30"}}),
        (("--slurm",), {"slurm": {}}),
        (("--slurm", "--kubernetes", "v1.34.1"), {"kubernetes": {}, "slurm": {}}),
    ],
)
def test_init_writes_a_policy_that_prepares(host, capsys, tmp_path, flags, cluster):
    ending = run_here(capsys, "init", tmp_path / "site", *flags)
    assert ending.status == 0 and "gpuready preflight" in ending.out
    text = (tmp_path / "site/policy.yaml").read_text()
    written = yaml.safe_load(text)["cluster"]
    assert written.keys() == cluster.keys()
    assert all(
        written[name].items() >= (cluster[name] | {"prepare": True}).items() for name in written
    )
    assert host.policy(text).engines.named == (["containerd"] if "kubernetes" in cluster else [])


@pytest.mark.parametrize("flags", [("--kubernetes", "latest"), ("--slurm", "--from", "gpu01")])
def test_init_refuses_and_writes_nothing(capsys, tmp_path, flags):
    assert run_here(capsys, "init", tmp_path / "site", *flags).status == 2
    assert not (tmp_path / "site").exists()


def undoing(host, undo, remembered, **consent):
    for name, text in remembered.items():
        host.write(f"/backup/remembered/{name}", text)
    context = planning_context(host, **consent)
    with mock.patch("gpuready.runner.session.take_snapshot", lambda *_: host.snapshot()):
        changes = list(undo.changes(context, Rollback(context, ["/backup"])))
    return [each.event.summary for each in changes], summaries(context.events, "deferred")


def test_a_rollback_puts_back_what_nobody_has_changed_since(stock):
    moves = {"net.ipv4.ip_forward": ["0", "1"], INSTANCES: ["128", "8192"]}
    remembered = {"sysctls": json.dumps(moves)}
    set_now(stock, "net.ipv4.ip_forward", 1)
    set_now(stock, INSTANCES, 9000)
    put_back = (["set net.ipv4.ip_forward to 0 (now 1)"], [])
    assert undoing(stock, sysctls.sysctls_undone, remembered) == put_back

    make_node(stock)
    changes, [deferred] = undoing(stock, sysctls.sysctls_undone, remembered)
    assert not changes and "has joined a cluster" in deferred
    assert undoing(stock, sysctls.sysctls_undone, remembered, restart=True) == put_back


def test_a_rollback_turns_swap_on_and_unloads_our_modules(stock):
    remembered = {"swap": "/swap.img\n/dev/b", "modules": "ib-umad\ngone"}
    stock.write("/proc/swaps", "Filename\n/dev/b partition 1 0 -2\n")
    stock.write("/proc/modules", stock.read("/proc/modules") + "ib_umad 1 0 - Live 0x0\n")
    assert undoing(stock, swap.swap_undone, remembered)[0] == ["turn on swap (/swap.img)"]
    assert undoing(stock, modules.modules_undone, remembered)[0] == ["unload ib_umad"]

    make_node(stock)
    changes, [deferred] = undoing(stock, swap.swap_undone, remembered)
    assert not changes and "the kubelet would not start again" in deferred
