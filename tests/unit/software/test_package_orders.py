"""What the deploys and a rollback ask of apt and dnf. The lab has both carry it out."""

import contextlib
import inspect
import subprocess
from unittest import mock

import pytest

from gpuready.errors import InputError
from gpuready.model.families import FAMILIES
from gpuready.model.software.packages import Package, installed_packages
from gpuready.operations.packages import dnf, managers, room
from gpuready.operations.packages import orders as packages
from gpuready.operations.packages.repositories import Repository, armoured_key, binary_key
from gpuready.operations.packages.transaction import Catalogue, Transaction
from gpuready.operations.undo import package_rollback
from gpuready.parsers.dnf_output import parse_transaction
from gpuready.parsers.offers import Move, Offer
from gpuready.remote.shell import Result
from gpuready.runner.endings import Stop
from tests.support import driver_states as states
from tests.support.healthy_driver import DRIVER, KERNEL, MODULE, add_pci_device
from tests.support.planning import planning_context, preview, summaries

EL_KERNEL = "5.14.0-570.12.1.el9_6.x86_64"
EL_DRIVER = ("nvidia-driver-cuda", "nvidia-persistenced", "nvidia-kmod-common")
UNFINISHED = "/var/lib/gpuready/unfinished"


@contextlib.contextmanager
def session_of(fake, policy=None, machine="x86_64"):
    """A session that runs nothing. It has the events that it was told."""
    session = planning_context(fake, policy)

    def snapshot(_, request, before_unpacking):
        return fake.snapshot(units=request["units"]).model_copy(update={"machine": machine})

    with (
        mock.patch("gpuready.runner.session.take_snapshot", snapshot),
        mock.patch("gpuready.runner.context.run_script", return_value=Result(0, b"")),
    ):
        yield session


def ordered(fake, policy, on_offer, machine="x86_64"):
    """The driver's order, and the transaction that it makes of these offers."""
    with session_of(fake, policy, machine) as session:
        preview(session)
        assert not summaries(session.events, "stopped")
        order = packages.orders(session)["the driver"]
        return order, best(order, on_offer)


def best(order, on_offer):
    return next(iter(order.choose(Catalogue(on_offer))))


def offers(version, *names, origin="gpuready-driver"):
    return [Offer(name, version, origin) for name in names]


def become(host, release, kernel=None):
    """A host of another system, with no driver."""
    states.uninstall(host)
    name, version = release.split()
    host.write("/etc/os-release", f'ID="{name}"\nVERSION_ID="{version}"\n')
    if kernel:
        host.remove("/var/lib/dpkg", f"/usr/lib/modules/{KERNEL}")
        host.write("/var/lib/rpm/rpmdb.sqlite")
        host.command("rpm", "")
        host.write(f"/boot/vmlinuz-{kernel}")
        host.write(f"/usr/lib/modules/{kernel}/modules.dep")
        host.write("/proc/sys/kernel/osrelease", kernel)
        host.replace(states.GRUB_CFG, KERNEL, kernel)


@pytest.mark.parametrize(
    "release, machine, says",
    [
        ("sles 15.6", "x86_64", "deploys support debian, ubuntu, rhel"),
        ("rocky 7.9", "x86_64", "deploys support rhel 8, 9, 10"),
        ("amzn 2", "x86_64", "deploys support amzn 2023"),
        ("ubuntu 24.10", "x86_64", "deploys support ubuntu 22.04"),
        ("rhel 9.6", "ppc64le", "x86_64 and aarch64"),
    ],
)
def test_an_unsupported_system_is_refused_before_anything_changes(host, release, machine, says):
    become(host, release)
    with session_of(host, "{driver: , toolkit: }", machine) as session:
        preview(session)
    [event] = session.events
    assert (event.kind, says in event.summary) == ("stopped", True)


@pytest.mark.parametrize(
    "release, machine, driver, toolkit",
    [
        ("almalinux 8.10", "x86_64", "rhel8/x86_64", "rpm/x86_64"),
        ("rhel 10.0", "aarch64", "rhel10/sbsa", "rpm/aarch64"),
        ("amzn 2023", "aarch64", "amzn2023/sbsa", "rpm/aarch64"),
        ("ubuntu 24.04", "aarch64", "ubuntu2404/sbsa", "deb/arm64"),
    ],
)
def test_each_system_has_its_own_repository(empty_host, release, machine, driver, toolkit):
    empty_host.write("/etc/os-release", "ID={}\nVERSION_ID={}\n".format(*release.split()))
    snapshot = empty_host.snapshot().model_copy(update={"machine": machine})
    repository = Repository.of("driver", None, snapshot)
    assert repository.url.endswith(f"/cuda/repos/{driver}")
    assert ("CDF6BA43" in repository.published("key_url")) == ("rhel10" in driver)
    stable = "https://nvidia.github.io/libnvidia-container/stable"
    assert Repository.of("toolkit", None, snapshot).serves(f"{stable}/{toolkit}/")


def test_rocky_gets_dkms_from_epel_and_headers_of_its_own_kernel(host):
    become(host, "rocky 9.6", EL_KERNEL)
    host.write("/etc/yum.repos.d/rocky.repo", "[crb]\nenabled=0\n[crb-source]\nenabled=0\n")
    driver = offers(f"3:{DRIVER}-1.el9", "kmod-nvidia-open-dkms", *EL_DRIVER)
    headers = [
        offer
        for release in ("570.99.1", "570.12.1")
        for offer in offers(f"5.14.0-{release}.el9_6", "kernel-devel", "kernel-devel-matched")
    ]
    order, transaction = ordered(host, "driver:", driver + headers + offers("3.2-1", "dkms"))
    assert transaction.wanted == {
        **dict.fromkeys(("kmod-nvidia-open-dkms", *EL_DRIVER[:2]), f"3:{DRIVER}-1.el9"),
        **dict.fromkeys(("kernel-devel", "kernel-devel-matched"), "5.14.0-570.12.1.el9_6"),
        dnf.LOCK_PACKAGE: "",
    }
    assert dnf.streams(transaction)[0] == "580-open"
    assert order.sources.borrowed == ["crb"]
    assert "includepkgs=dkms" in order.sources.files["/etc/yum.repos.d/gpuready-epel.repo"].after
    with pytest.raises(Stop, match="dkms is not on offer"):
        best(order, driver + headers)
    with pytest.raises(Stop, match=f"kernel-devel-{EL_KERNEL} is not on offer"):
        best(order, driver + headers[:2])


def test_a_site_with_a_mirror_is_sent_nowhere_else_and_its_own_entry_is_reused(host):
    become(host, "amzn 2023", "6.12.40-63.114.amzn2023.aarch64")
    host.write("/key", b"\x99")
    host.write("/etc/yum.repos.d/site.repo", "[gpu]\nbaseurl=https://m.example/$basearch/\n")
    policy = "driver: {mirror: {url: 'https://m.example/{package_arch}', key: root/key}}"
    on_offer = offers(f"3:{DRIVER}-1.amzn2023", "kmod-nvidia-open-dkms", *EL_DRIVER, origin="gpu")
    parts = ("kernel6.12-devel", "kernel6.12-modules-extra")
    on_offer += offers("1:6.12.40-63.114.amzn2023", *parts, "dkms", origin="amazonlinux")
    order, transaction = ordered(host, policy, on_offer, "aarch64")
    assert (order.sources.files, order.sources.borrowed) == ({}, [])
    assert {"kmod-nvidia-open-dkms", *parts} <= transaction.wanted.keys()


def test_secure_boot_takes_the_newest_driver_that_is_built_for_the_kernel(host):
    become(host, "rhel 9.6", EL_KERNEL)
    states.secure_boot(host)
    with session_of(host, "driver:") as session:
        preview(session)
    assert "enrol NVIDIA's module key" in summaries(session.events, "stopped")[0]

    host.write("/proc/keys", "01 I--- 1 perm 1f01 0 0 asymmetri NVIDIA Corporation: X509.rsa\n")
    built = f"kmod-nvidia-open-{DRIVER}-5.14.0-570.12.1"
    on_offer = offers(f"3:{DRIVER}-1.el9", built, "kmod-nvidia-open-dkms", *EL_DRIVER)
    on_offer += offers("3:595.91.07-1.el9", "kmod-nvidia-open-595.91.07-5.14.0-611.1", *EL_DRIVER)
    order, transaction = ordered(host, "driver:", on_offer)
    assert transaction.wanted.keys() == {built, *EL_DRIVER, dnf.LOCK_PACKAGE}
    assert not any("epel" in path for path in order.sources.files)


def test_ubuntus_signed_modules_move_with_the_branch(host):
    def parts(branch):
        kinds = ("libnvidia-compute", "nvidia-utils", "nvidia-compute-utils")
        names = [f"{kind}-{branch}-server" for kind in (*kinds, "nvidia-kernel-common")]
        return [*names, f"nvidia-headless-no-dkms-{branch}-server-open"]

    become(host, "ubuntu 24.04")
    states.secure_boot(host)
    old, new = (f"linux-modules-nvidia-{branch}-server-open-{KERNEL}" for branch in (570, 580))
    for name in parts(570):
        host.package(name, "570.211.01-0ubuntu1")
    host.package(old, "6.8.0-45.45")
    on_offer = offers(f"{DRIVER}-0ubuntu1", *parts(580), "nvidia-dkms-580-server-open")
    on_offer += offers("6.8.0-45.45+1", new)
    _, transaction = ordered(host, "driver: {source: distribution, version: 580}", on_offer)
    assert transaction.wanted.keys() == {new, *parts(580)}
    assert set(transaction.removals) == {old, *parts(570)}
    assert all(map(transaction.may_change, transaction.removals))


def test_a_gb200_gets_imex_at_the_drivers_version(host):
    states.set_device_ids(host, "0x2941")
    names = ("nvidia-kernel-open-dkms", "nvidia-driver-cuda", "nvidia-imex")
    order, transaction = ordered(host, "driver:", offers(f"{DRIVER}-1", *names))
    assert order.reason == "nvidia-imex is missing"
    assert transaction.wanted["nvidia-imex"] == f"{DRIVER}-1"
    assert not transaction.may_change("libcuda1")


@pytest.mark.parametrize("manager_runs", [False, True])
def test_a_cut_short_driver_is_finished_at_once_unless_fabric_manager_runs(host, manager_runs):
    host.write(f"{UNFINISHED}/driver")
    if manager_runs:
        host.daemon("nv-fabricmanage")
    with session_of(host, "{driver: , toolkit: {version: '1.19'}}") as session:
        preview(session)
    made, deferred = summaries(session.events), " ".join(summaries(session.events, "deferred"))
    assert made.count("install the driver (its last change was cut short)") == (not manager_runs)
    assert ("the driver is to be replaced" in deferred) == manager_runs
    assert any(each.startswith("install the toolkit") for each in made) != manager_runs


def test_a_fabric_manager_of_another_version_is_brought_into_step(host):
    add_pci_device(host, "0000:05:00.0", device="0x22a3", pci_class="0x068000")
    host.package("nvidia-fabricmanager", "595.91.07-1")
    names = ("nvidia-kernel-open-dkms", "nvidia-driver-cuda", "nvidia-fabricmanager")
    on_offer = offers(f"{DRIVER}-1", *names, "libnvidia-nscq")
    _, transaction = ordered(host, "driver:", on_offer)
    assert transaction.wanted["nvidia-fabricmanager"] == f"{DRIVER}-1"
    assert transaction.may_change("nvidia-fabricmanager")


@pytest.mark.parametrize("name", sorted({each.manager for each in FAMILIES}))
def test_each_familys_manager_has_every_function(name):
    wanted = {each: value for each, value in vars(managers.Manager).items() if each[0] != "_"}
    for each, declared in wanted.items():
        _, *parameters = inspect.signature(declared).parameters.values()
        found = inspect.signature(getattr(managers.named(name), each))
        assert list(found.parameters.values()) == parameters, each


CANONICALS = f"{DRIVER}-0ubuntu0.24.04.1"
SERVER = [
    "nvidia-dkms-580-server-open",
    *(
        f"{each}-580-server"
        for each in ("libnvidia-compute", "nvidia-utils", "nvidia-compute-utils")
    ),
]
CFG = "libnvidia-cfg1-580-server"


@pytest.fixture
def ubuntu(host):
    host.write("/etc/os-release", 'ID=ubuntu\nVERSION_ID="24.04"\n')
    host.mkdir(f"/usr/lib/modules/{KERNEL}/build")
    for name in [name for name, stanza in host.packages.items() if DRIVER in stanza]:
        host.package(name, None)
    for name in SERVER:
        host.package(name, CANONICALS)
    return host


def test_the_library_that_persistenced_opens_comes_alone_and_from_the_drivers_origin(ubuntu):
    on_offer = offers(f"{DRIVER}-1ubuntu1", CFG, "nvidia-dkms-580-open", origin="nvidia")
    on_offer += offers(CANONICALS, *SERVER, CFG, origin="ubuntu")
    _, transaction = ordered(ubuntu, "driver:", on_offer)
    assert transaction.packages == [f"{CFG}={CANONICALS}"]


def test_if_the_origin_has_moved_on_the_driver_is_upgraded_within_the_range(ubuntu):
    later = "580.196.11-0ubuntu0.24.04.1"
    on_offer = offers(later, *SERVER, CFG, origin="ubuntu")
    _, transaction = ordered(ubuntu, "driver: {version: 580}", on_offer)
    assert transaction.wanted == dict.fromkeys([*SERVER, CFG], later)
    with pytest.raises(Stop, match=r"there are 580\.196\.11 open\. Set driver\.version"):
        ordered(ubuntu, f"driver: {{version: {DRIVER}}}", on_offer)


def test_a_transitional_package_is_never_chosen(ubuntu):
    names = [name.replace("580", "570") for name in SERVER]
    on_offer = [Offer(name, "570.211.01-0ubuntu1", "", is_transitional=True) for name in names]
    with pytest.raises(Stop, match="branch 570 has ended"):
        ordered(ubuntu, "driver: {source: distribution, version: 570}", on_offer)


@contextlib.contextmanager
def rolling_back(host, change):
    """`change` makes each package's earlier state from its present one."""
    before = [p for each in installed_packages(host.snapshot()).values() if (p := change(each))]
    with session_of(host) as session:
        session.changes = [repr(each) for each in package_rollback.restored(session, before)]
        yield session


def with_older_driver(package):
    version = package.version.replace(DRIVER, states.OLDER_DRIVER)
    return Package(package.name, version, package.held)


def test_rollback_leaves_alone_what_is_as_it_was(host):
    with rolling_back(host, lambda each: each) as session:
        assert (session.changes, session.agenda.before_reboot) == ([], {})
        assert session.agenda.reboot_reasons(session.snapshot) == []


def test_rollback_changes_a_loaded_driver_only_before_a_reboot_and_only_if_it_is_on_offer(host):
    with rolling_back(host, with_older_driver) as session:
        assert session.changes == [f"download the driver (back to {states.OLDER_DRIVER})"]
        assert len(session.agenda.before_reboot) == 1
        order = packages.orders(session)["the driver"]
    on_offer = offers(f"{states.OLDER_DRIVER}-1", *order.patterns)
    assert len(best(order, on_offer).wanted) == 4
    with pytest.raises(Stop, match=f"no source still offers {on_offer[0].name} "):
        best(order, on_offer[1:])


def test_rollback_replaces_a_driver_that_does_not_load_and_then_wants_a_reboot(host):
    states.unload(host)
    host.command(f"modinfo {MODULE}", status="failed")
    with rolling_back(host, with_older_driver) as session:
        assert session.changes[-1] == f"install the driver (back to {states.OLDER_DRIVER})"
    states.module(host, states.OLDER_DRIVER)
    assert session.agenda.reboot_reasons(host.snapshot()) == [
        f"driver {states.OLDER_DRIVER} is not loaded"
    ]


def test_rollback_removes_a_toolkit_that_was_absent_and_releases_holds_but_keeps_engines(host):
    def earlier(package):
        is_new = "container" in package.name or "docker" in package.name
        return None if is_new else Package(package.name, package.version)

    with rolling_back(host, earlier) as session:
        assert any(each.startswith("release ") and "libcuda1" in each for each in session.changes)
        [order] = packages.orders(session).values()
    removals = best(order, []).removals
    assert len(removals) == 4
    assert all("nvidia-container" in name for name in removals)


def test_rollback_takes_a_half_installed_driver_and_the_toolkit_in_one_transaction(host):
    host.package("nvidia-kernel-open-dkms", f"{DRIVER}-1", "install ok half-configured")

    def earlier(package):
        return None if "nvidia-container" in package.name else with_older_driver(package)

    with rolling_back(host, earlier) as session:
        assert list(packages.orders(session)) == ["the driver and the toolkit"]


@pytest.mark.parametrize(
    "move, says",
    [
        (Move("docker.io", "27", "28"), "replace docker.io 27 with 28"),
        (Move("libcuda1", "580", "595"), "replace libcuda1"),
        (Move("site-agent", "1", None), "remove site-agent 1.*`apt-get remove .* site-agent`"),
        (Move("kernel-core", None, "5.14.0-611"), "install the kernel kernel-core"),
    ],
)
def test_a_transaction_that_would_do_more_is_not_made(host, move, says):
    with (
        session_of(host) as session,
        mock.patch("gpuready.operations.packages.apt.simulate", return_value=[move]),
        pytest.raises(Stop, match=says),
    ):
        packages.commit(session, Transaction("toolkit", ["a"]))


def test_folders_on_one_disk_share_its_room(empty_host):
    moves = [Move("nvidia-kernel-dkms", "0", "1", 10 << 20, 50 << 20)]
    needs = room.for_transaction(empty_host.snapshot(), moves, is_driver=True)
    needs += room.for_downloads(moves)
    session = mock.Mock()
    session.run.return_value = "".join(f"{disk} 450 {1 << 20}\n" for disk in range(len(needs)))
    room.require(session, needs, "install")
    session.run.return_value = f"1 450 {1 << 20}\n" * len(needs)
    with pytest.raises(Stop, match="has 450 MiB free, and needs about 493 MiB"):
        room.require(session, needs, "install")


def test_dnfs_table_is_read_even_where_it_wraps():
    table = """\
 Package        Arch   Version            Repository  Size
Installing:
 kmod-nvidia-open-580.178.04-5.14.0-570.12.1
                x86_64 3:580.178.04-3.el9 cuda        10 M
     replacing  kmod-old.x86_64 1-1
Downgrading:
 libnvidia-ml   i686   3:580.178.04-1.el9 gpuready-driver
                                                     1.5 k
Removing dependent packages:
 agent          noarch 1.0-1              @site        0 k

Transaction Summary
installed kmod-old 0:1-1
installed libnvidia-ml 3:595.58.03-1.el9
installed agent 0:1.0-1
"""
    assert [(m.name, m.old, m.new, m.download_bytes) for m in parse_transaction(table)] == [
        ("kmod-nvidia-open-580.178.04-5.14.0-570.12.1", None, "3:580.178.04-3.el9", 10 << 20),
        ("kmod-old", "1-1", None, 0),
        ("libnvidia-ml:i686", "3:595.58.03-1.el9", "3:580.178.04-1.el9", 1536),
        ("agent", "1.0-1", None, 0),
    ]
    assert parse_transaction(table)[0].stands_in_for == {"kmod-old"}


def test_gpg_reads_our_armour_and_its_checksum(tmp_path):
    key = b"\x99" + bytes(range(200))
    text = armoured_key(key).encode()
    gpg = ["gpg", "--homedir", tmp_path, "--dearmor"]
    assert subprocess.run(gpg, input=text, capture_output=True, check=True).stdout == key
    assert binary_key(text, "key") == key


@pytest.mark.parametrize("saved", [b"p@ss/w0rd", b"\xef\xbb\xbfp@ss/w0rd\r\n\r\n"])
def test_a_proxys_password_is_encoded_and_never_shown(empty_host, saved):
    empty_host.write("/password", saved)
    text = "packages: {proxy: 'http://ops@proxy:3128', proxy_password_file: root/password}"
    policy = empty_host.policy(text).packages
    assert policy.proxy_url() == "http://ops:p%40ss%2Fw0rd@proxy:3128"
    inline = empty_host.policy("packages: {proxy: 'http://ops:hunter2@proxy:3128'}").packages
    assert "hunter2" not in repr(inline) + inline.model_dump_json()


@pytest.mark.parametrize(
    "section",
    [
        "proxy: 'http://ops:hunter2@x@proxy'",
        "proxy: 'socks5://ops:hunter2@proxy'",
        "proxy: ['http://ops:hunter2@proxy']",
        "proxy: 'http://ops:hunter2@proxy', proxy_password_file: policy.yaml",
    ],
)
def test_a_bad_proxy_is_refused_without_being_repeated(empty_host, section):
    with pytest.raises(InputError, match=r"policy.yaml:1: packages.proxy") as refusal:
        empty_host.policy(f"packages: {{{section}}}")
    assert "hunter2" not in str(refusal.value)
