"""slurmd is found where the host starts it, has what it needs, and runs."""

import pytest

from tests.support.cri import add_slurm, only, run_slurmd
from tests.support.host import NOW

SLURM, GRES = "/etc/slurm/slurm.conf", "/etc/slurm/gres.conf"
PLUGINS = "/usr/lib/x86_64-linux-gnu/slurm-wlm"
UNIT, RUNNING = "slurmd.service", "slurm.slurmd-running"


@pytest.fixture
def node(host):
    add_slurm(host)
    for name in ("gres_gpu", "gpu_generic", "cgroup_v1", "cgroup_v2"):
        host.write(f"{PLUGINS}/{name}.so")
    host.write("/proc/meminfo", "MemTotal:       1024000 kB\n")
    host.write("/sys/devices/system/cpu/online", "0-31,32-63\n")
    return host


def append(host, path, text):
    host.write(path, host.read(path) + text)


def move_settings(host, folder):
    """Leaves an old copy behind, in which the node has no line."""
    for name in ("slurm", "gres", "cgroup"):
        host.write(f"{folder}/{name}.conf", host.read(f"/etc/slurm/{name}.conf"))
    host.write(SLURM, "NodeName=old\n")


def test_a_sound_node_passes_every_check(node):
    run_slurmd(node)
    append(node, SLURM, "Prolog=/etc/slurm/prolog\n")
    node.program("/etc/slurm/prolog")
    assert {f.outcome for id, f in node.audit().items() if id.startswith("slurm.")} == {"pass"}


@pytest.mark.parametrize(
    "folder, program, options",
    [
        ("/opt/slurm/etc", "/opt/slurm/sbin/slurmd", ()),
        ("/var/spool/slurmd/conf-cache", "/usr/sbin/slurmd", ("--conf-server", "head")),
        ("/shared/etc", "/usr/sbin/slurmd", ("-D", "-f", "/shared/etc/slurm.conf")),
    ],
)
def test_the_files_that_slurmd_reads_are_the_ones_judged(node, folder, program, options):
    move_settings(node, folder)
    run_slurmd(node, *options, program=program)
    assert node.problems(profiles=["slurm"], policy="cluster: {slurm: {}}").keys() <= {
        "preflight.clock"
    }
    node.replace(f"{folder}/slurm.conf", "h100:2", "h100:4")
    assert f"{folder}/slurm.conf:5" in only(node, "slurm.gres-matches-devices", live=False)


def test_so_is_the_one_in_its_environment(node):
    move_settings(node, "/cm/etc")
    run_slurmd(node)
    node.write(
        f"/etc/systemd/system/{UNIT}.d/a.conf",
        "[Service]\nEnvironment=SLURM_CONF=/cm/etc/slurm.conf\n",
    )
    assert "/cm/etc" in node.audit()["slurm.config-parses"].message
    node.remove("/cm")
    assert "does not exist" in only(node, "slurm.config-parses")


def test_its_flag_names_the_node(node):
    node.write("/proc/sys/kernel/hostname", "ip-10-0-0-1\n")
    run_slurmd(node, "-Ngpu02")
    assert node.audit(profiles=["slurm"])["preflight.slurm-node"].message.endswith("names gpu02")


@pytest.mark.parametrize("count, outcome", [(2, "pass"), (4, "fail")])
def test_a_dynamic_node_needs_no_line(node, count, outcome):
    node.replace(SLURM, "gpu[01-08]", "other")
    run_slurmd(node, "-DZ", "--conf", f"Gres=gpu:h100:{count}")
    findings = node.audit("cluster: {slurm: {}}", profiles=["slurm"])
    assert findings["preflight.slurm-node"].outcome == "pass"
    assert findings["slurm.gres-matches-devices"].outcome == outcome


def test_autodetect_needs_its_plugin(node):
    node.write(GRES, "AutoDetect=nvml\n")
    for live in (True, False):
        assert "no gpu_nvml.so" in only(node, "slurm.plugins", live=live)
    node.write(f"{PLUGINS}/gpu_nvml.so")
    assert node.problems() == {}


def test_a_slurmd_that_gets_by_on_listed_files_only_warns(node):
    run_slurmd(node)
    append(node, GRES, "AutoDetect=nvml\n")
    only(node, "slurm.plugins", "warn")


def test_a_build_without_cgroup_v2(node):
    node.remove(f"{PLUGINS}/cgroup_v2.so")
    assert "no cgroup_v2.so" in only(node, "slurm.plugins")


def test_a_required_spank_plugin_that_is_gone(node):
    node.write("/etc/slurm/plugstack.conf", "optional /gone.so\ninclude plugstack.d/*\n")
    node.write("/etc/slurm/plugstack.d/a", "required\t/usr/lib/site.so key=hunter2\n")
    assert "plugstack.d/a:1 requires /usr/lib/site.so" in only(node, "slurm.plugins")
    assert "hunter2" not in node.snapshot().model_dump_json()
    node.write("/usr/lib/site.so")
    assert node.problems() == {}


@pytest.mark.parametrize(
    "line, more, says",
    [
        ("RealMemory=1000", "", None),
        ("RealMemory=1001", "", "RealMemory=1001, but the host has 1000 MiB"),
        ("RealMemory=1100 State=CLOUD", "", None),
        ("RealMemory=1100", "SlurmctldParameters=node_reg_mem_percent=90\n", None),
        ("CPUs=128", "", "128 CPUs, but the host has 64"),
        ("Sockets=2 CoresPerSocket=32 ThreadsPerCore=2", "", "128 CPUs"),
        ("CPUs=128", "SlurmdParameters=config_overrides\n", None),
    ],
)
def test_memory_and_cpus(node, line, more, says):
    node.replace(SLURM, "CPUs=64", line)
    append(node, SLURM, more)
    assert says in only(node, "slurm.node-resources") if says else node.problems() == {}


def test_a_prolog_that_cannot_run(node):
    append(node, SLURM, "Epilog=/etc/slurm/epilog.d/*\nProlog=/etc/slurm/prolog\n")
    node.write("/etc/slurm/prolog")
    assert "slurm.conf:7 names /etc/slurm/prolog" in only(node, "slurm.job-scripts")


@pytest.mark.parametrize(
    "state, says",
    [
        ({"ActiveState": "failed"}, "has failed"),
        ({"ActiveState": "activating", "SubState": "auto-restart"}, "keeps exiting"),
        ({"ActiveState": "inactive"}, "is not running"),
    ],
)
def test_a_dead_slurmd_is_not_compliant(node, state, says):
    run_slurmd(node)
    node.stop_daemon("slurmd")
    node.unit(UNIT, **state)
    assert says in node.only(RUNNING, among="slurm.").message


def test_nor_is_one_that_is_up_between_two_exits(node):
    run_slurmd(node)
    node.unit(UNIT, NRestarts="40")
    assert node.problems() == {}
    node.data("processes")[-1]["started"] = NOW - 1
    only(node, RUNNING)


def test_one_that_has_never_been_started_awaits_its_join(node):
    node.unit(
        UNIT, "[Service]\nExecStart=/usr/sbin/slurmd\n", ActiveState="inactive", InvocationID=""
    )
    assert node.problems() == {}
    node.write("/var/spool/slurmd/cred_state")
    only(node, RUNNING)


def test_munge_must_run_beside_it(node):
    run_slurmd(node)
    node.unit("munge.service", "[Service]\nExecStart=/usr/sbin/munged\n", ActiveState="inactive")
    assert "munge.service is not running" in only(node, RUNNING)
    append(node, SLURM, "AuthType=auth/slurm\n")
    assert node.problems() == {}


@pytest.mark.parametrize(
    "host_name, node_name, outcome",
    [
        ("box.example.org", "box.example.org", "pass"),
        ("box", "box.example.org", "pass"),
        ("box", "localhost", "pass"),
        ("box.example.org", "box.example.com", "fail"),
    ],
)
def test_a_line_may_name_the_host_in_full_or_as_localhost(node, host_name, node_name, outcome):
    node.write("/proc/sys/kernel/hostname", f"{host_name}\n")
    node.replace(SLURM, "gpu[01-08]", node_name)
    assert node.audit(profiles=["slurm"])["preflight.slurm-node"].outcome == outcome
    node.replace(SLURM, "h100:2", "h100:4")
    assert ("slurm.gres-matches-devices" in node.problems()) == (outcome == "pass")
