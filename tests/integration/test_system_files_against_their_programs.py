"""Our reading of a file, against that of the real sh, GRUB, modprobe, apt and rpm."""

import re
import shutil
import sqlite3
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuready.collector import rpm_database
from gpuready.evidence.tree import snapshot_tree
from gpuready.judging.site_evidence import as_sites_see_it
from gpuready.model.host import modprobe
from gpuready.model.package_managers import apt
from gpuready.model.software.packages import installed_packages
from gpuready.parsers import grub
from gpuready.parsers.shell import UNKNOWN
from tests.support.boot_menus import DEFAULTS, MENU

VARIABLES = ("GRUB_CMDLINE_LINUX", "GRUB_CMDLINE_LINUX_DEFAULT")
VALUES = (
    *("", "a", "'a  $b'", '"a b"', '"$GRUB_CMDLINE_LINUX c"', '"${GRUB_CMDLINE_LINUX_DEFAULT}d"'),
    *('"${GRUB_CMDLINE_LINUX:+$GRUB_CMDLINE_LINUX }e"', '"${UNSET:-f}"', '"g \\\n h"', "i\\ j"),
    *('"k=\\"l m\\""', '"it\'s" # note', "n#o", '"p\nq"', '"a\\b"', "`echo r`", '"$(echo ")")"'),
)
LINES = (
    *("{0}={1}", "  export {0}={1}", "#{0}=x", "unset {0}", "X=1; {0}={1}", "false && {0}={1}"),
    'if [ -z "${0}" ]; then\n{0}={1}\nelif [ "${0}" = a ]; then {0}=z; else {0}=y\nfi',
    "GRUB_DISTRIBUTOR=`( . /dev/null; echo ${{NAME:-Ubuntu}} ) 2>/dev/null || echo Debian`",
    "GRUB_DISTRIBUTOR=\"$(sed 's, release .*$,,g' /dev/null)\"",
    "unused() {{\n{0}={1}\n}}",
    "case a in\n  a|b) {0}=w ;;\nesac",
    "for x in 1; do {0}={1}\ndone",
)
assignments = st.builds(str.format, *map(st.sampled_from, (LINES, VARIABLES, VALUES)))


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {' '.join(missing)}")


def run(*argv, check=True, **options):
    argv = list(map(str, argv))
    return subprocess.run(argv, capture_output=True, text=True, check=check, timeout=60, **options)


@settings(max_examples=300)
@given(st.lists(assignments, max_size=4))
def test_grub_settings_as_sh_reads_them(lines):
    script = "\n".join(lines) + "\n"
    report = "printf '%s\\0' " + " ".join(f'"${name}"' for name in VARIABLES)
    real = run("sh", "-c", script + report, env={"PATH": "/usr/bin:/bin"}).stdout.split("\0")
    values = grub.parse_defaults([("grub", script)]).values
    for name, expected in zip(VARIABLES, real, strict=False):
        known_parts = map(re.escape, values.get(name, "").split(UNKNOWN))
        assert re.fullmatch(".*".join(known_parts), expected, re.DOTALL)
    if not re.search(r"`|\$\(|&&|unused|case|for ", script):
        assert UNKNOWN not in "".join(values.values())


@needs("grub-emu")
@pytest.mark.parametrize(("default", "grubenv"), [case[:2] for case in DEFAULTS])
def test_the_default_entry_as_grub_picks_it(tmp_path, default, grubenv):
    config = MENU.replace("DEFAULT", default)
    block = f"# GRUB Environment Block\n{grubenv}\n".ljust(1024, "#")
    (tmp_path / "grubenv").write_text(block)
    report = '{ echo "boots:$1:"; exit; }'
    header = f"function linux {report}\nfunction linuxefi {report}\nset timeout=0\n"
    (tmp_path / "grub.cfg").write_text(header + config)
    (tmp_path / "device.map").touch()
    options = ("--root=host", f"--directory={tmp_path}", f"--device-map={tmp_path}/device.map")
    screen = run("grub-emu", *options, check=False, input="", errors="replace").stdout
    ours = grub.default_choice(config, "grub.cfg", grub.parse_environment(block))
    assert f"boots:{ours.image}:" in re.sub(r"\x1b\[[0-9;?]*\w", "", screen)


@needs("modprobe")
def test_modprobe_files_as_kmod_reads_them(empty_host):
    files = {
        "/etc/modprobe.d/b.conf": "options nvidia A=2 \\\n\tB=2\n  blacklist nvidia-drm\n",
        "/usr/lib/modprobe.d/b.conf": "options nvidia C=masked\nblacklist masked\n",
        "/usr/lib/modprobe.d/a.conf": "options\tnvidia A=1 D=1\n # blacklist commented\n",
        "/run/modprobe.d/c.conf": "\ufeffblacklist marked\nblacklist nouveau\r\nBlacklist big\n",
        "/etc/modprobe.d/d": "blacklist unnamed\n",
        "/etc/modprobe.d/.e.conf": "blacklist hidden\n",
        "/etc/modprobe.d/f.conf": "blacklist first second\noptions nvidia\nblacklist last",
    }
    for path, text in files.items():
        empty_host.write(path, text)
    folders = [f"--config={empty_host.path(top)}/modprobe.d" for top in ("etc", "run", "usr/lib")]
    said = subprocess.run(
        ["modprobe", *folders, "--showconfig"], capture_output=True
    ).stdout.decode()
    snapshot = empty_host.snapshot()
    assert list(modprobe.blacklist(snapshot)) == re.findall(r"(?m)^blacklist (.*)", said)
    real = dict(re.findall(r"(\w)=(\w+)", " ".join(re.findall(r"(?m)^options nvidia .*", said))))
    assert {k: v.value for k, v in modprobe.options(snapshot, "nvidia").items()} == real
    assert real == {"A": "2", "B": "2", "D": "1"}


def apt_environment(host):
    """Points apt at the host's tree, from its very first file."""
    host.mkdir("/var/lib/apt/lists/partial")
    host.write("/var/lib/dpkg/status")
    (host.folder / "apt.conf").write_text(f'Dir "{host.root}";\nAPT::Architecture "amd64";\n')
    return {"APT_CONFIG": str(host.folder / "apt.conf"), "PATH": "/usr/bin:/bin"}


KEYED, PLAIN = "deb [signed-by=/a.gpg] file:/r/$(ARCH) /\n", "deb file:/r/amd64/ /\n"
STANZA = "Types: deb\nURIs: file:/r/amd64\nSuites: /\n"


@needs("apt-get")
@pytest.mark.parametrize(
    "files",
    [
        {"a.list": KEYED, "b.list": KEYED},
        {"a.list": KEYED, "b.list": KEYED.replace("/a.", "/b.")},
        {"a.list": PLAIN, "b.list": KEYED},
        {"a.list": KEYED, "b.list.save": KEYED.replace("/a.", "/b.")},
        {"a.list": KEYED, "b.sources": STANZA + "Signed-By: /b.gpg\n"},
        {"a.list": KEYED, "b.sources": STANZA + "Signed-By: /a.gpg\n"},
        {"a.list": KEYED, "b.sources": STANZA + "Signed-By: /b.gpg\nEnabled: no\n"},
        {"a.list": KEYED + "deb-src [signed-by=/b.gpg] file:/r/amd64 /\n"},
        {"a.list": KEYED + "deb [signed-by=/b.gpg] file:/r/amd64 stable main\n"},
        {"a.list": "\r\n" + PLAIN.replace("\n", "\r\n")},
        {"a.list": "\ufeff" + PLAIN},
        {"a.list": "deb file:/r stable\n"},
        {"a.list": "deb file:/r / main\n"},
        {"a.list": "deb [arch=amd64 file:/r stable main\n"},
        {"a.list": "DEB file:/r stable main\n"},
        {"a.list": STANZA},
        {"a.sources": PLAIN},
        {"a.sources": STANZA.replace("\n", "\r\n") + "\r\n# The end\r\n"},
        {"a.sources": "\ufeff" + STANZA},
        {"a.sources": STANZA.replace("Suites: /\n", "")},
    ],
)
def test_sources_fail_where_apt_does(empty_host, files):
    for name, text in files.items():
        empty_host.write(f"/etc/apt/sources.list.d/{name}", text)
    real = run("apt-get", "indextargets", check=False, env=apt_environment(empty_host))
    ours = empty_host.audit(live=False)["packages.sources-parse"]
    assert (ours.outcome == "fail") == bool(real.returncode), (real.stderr, ours.message)


@needs("apt-config")
def test_apt_settings_as_apt_reads_them(empty_host):
    files = {
        "10a": 'X::Scalar "1";\nX { List { "a"; "b//c"; }; // X::Scalar "0";\n Deep::Er "2"; };\n',
        "20b.conf": '/* X::Scalar "0";\n*/ x::list:: "d";\r\n# X::Scalar "0";\nX::Gone "1";\n',
        "30c": '#clear X::Gone;\nx::scalar "3";\n',
        "40d.bak": 'X::Scalar "0";\n',
        "50e~": 'X::Scalar "0";\n',
    }
    for name, text in files.items():
        empty_host.write(f"/etc/apt/apt.conf.d/{name}", f"// Periodic, so it is gathered.\n{text}")
    said = run("apt-config", "dump", "--no-empty", "X", env=apt_environment(empty_host)).stdout
    real = {}
    for name, value in re.findall(r'(\S+) "(.*)";', said):
        real.setdefault(name.lower(), []).append(value)
    whole = as_sites_see_it(empty_host.snapshot(site_files=["/etc/apt/apt.conf.d/*"]))
    assert apt.settings(whole) == real != {}
    assert apt.settings(empty_host.snapshot()).keys() == real.keys()


@pytest.fixture(scope="module")
def rpm_root(tmp_path_factory):
    """A tree whose database the real rpm has written."""
    folder = tmp_path_factory.mktemp("rpm")
    for name, epoch in (("nvidia-driver-cuda", "Epoch: 3\n"), ("libnvidia-ml", ""), ("other", "")):
        (folder / "spec").write_text(
            f"Name: {name}\n{epoch}Version: 580.178.04\nRelease: 1.el9\nSummary: Stand-in\n"
            f"License: MIT\nBuildArch: noarch\n%description\n{'Spans pages. ' * 900}\n%files\n"
        )
        run("rpmbuild", "--define", f"_topdir {folder}", "-bb", folder / "spec")
    database = ("--dbpath", folder / "root/var/lib/rpm")
    run("rpm", *database, "-i", "--justdb", "--nodeps", *folder.glob("RPMS/noarch/*.rpm"))
    return folder / "root"


@needs("rpm", "rpmbuild")
def test_an_images_rpm_database(rpm_root):
    folder = rpm_root / "var/lib/rpm"
    real = run("rpm", "--dbpath", folder, "-qa", "--queryformat", rpm_database.QUERY_FORMAT).stdout
    assert rpm_database.listing(str(folder / "rpmdb.sqlite")) == real
    packages = installed_packages(snapshot_tree(rpm_root, {}))
    assert {name: each.version for name, each in packages.items()} == {
        "nvidia-driver-cuda": "3:580.178.04-1.el9",
        "libnvidia-ml": "580.178.04-1.el9",
    }


@needs("rpm", "rpmbuild", "db_load")
def test_the_same_headers_in_berkeley_db(rpm_root, tmp_path):
    source = str(rpm_root / "var/lib/rpm/rpmdb.sqlite")
    rows = sqlite3.connect(source).execute("SELECT hnum, blob FROM Packages").fetchall()
    records = "".join(f" {number:02x}000000\n {header.hex()}\n" for number, header in rows)
    dump = f"VERSION=3\nformat=bytevalue\ntype=hash\nHEADER=END\n{records}DATA=END\n"
    run("db_load", tmp_path / "Packages", input=dump)
    assert rpm_database.listing(str(tmp_path / "Packages")) == rpm_database.listing(source)


def test_a_damaged_rpm_database_is_unknown(empty_host):
    empty_host.write("/var/lib/rpm/Packages", "not a database")
    assert empty_host.problems("driver:", live=False)["driver.installed"] == "unknown"
