"""Seeded properties of the parsers for the kernel, GRUB, modprobe, apt, dnf and nvidia-smi."""

import contextlib
import itertools
import re
import shlex
from string import ascii_lowercase, digits
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuready.collector.topics.driver import access_control
from gpuready.errors import Malformed
from gpuready.model.driver.driver import loaded_driver
from gpuready.parsers import apt, dnf, grub, modprobe, nvidia_smi, proc, shell
from gpuready.text.versions import Version, VersionRange, natural_order
from tests.support.healthy_driver import RECORDED

SYNTAX = (
    *" \t\n\r\\'\"`$#;&|(){}[]<>=:/*!-,\ufeff\0\u0663\u00b2",
    *("if ", "then ", "else ", "elif ", "fi", "done", "for ", " {\n", "\n}\n", "$(", "${", ":-"),
    *("menuentry a", "submenu b", "linux ", "set default=", "load_env", "blscfg", "export ", ". "),
    *("GRUB_CMDLINE_LINUX=", "options ", "alias ", "deb ", "Types: ", "URIs: ", "Suites: ", "0x"),
    *("#clear ", "<nvidia_smi_log>", "</nvidia_smi_log>", "<gpu>", "</gpu>", "a", "580.1", "09"),
)
soup = st.lists(st.sampled_from(SYNTAX), max_size=30).map("".join)
names = st.builds(
    str.__add__,
    st.sampled_from(ascii_lowercase),
    st.text(ascii_lowercase + digits + "_", max_size=8),
)
numbers = st.lists(st.integers(0, 999), min_size=3, max_size=3)

PARSERS = {
    "apt.conf": lambda text: apt.parse_config(text, {}),
    "sources.list": lambda text: apt.parse_sources(text, "a.list"),
    "deb822": lambda text: apt.parse_sources(text, "a.sources"),
    "ini": lambda text: dnf.parse_ini(text, "a"),
    "locks": dnf.parse_locks,
    "grub.cfg": lambda text: grub.default_choice(text, "a", {}, [grub.loader_item("b", text)]),
    "grub defaults": lambda text: grub.parse_defaults([("a", text)]),
    "grubenv": grub.parse_environment,
    "modprobe.d": lambda text: modprobe.parse_directives(text, "a"),
    "modules-load.d": modprobe.parse_module_list,
    "number": modprobe.parse_number,
    "nvidia-smi": nvidia_smi.parse_report,
    "lost GPUs": nvidia_smi.parse_lost_gpus,
    "cmdline": proc.parse_command_line,
    "devices": proc.parse_character_majors,
    "fields": proc.parse_fields,
    "modules": proc.parse_module_names,
    "version": Version.find,
    "order": natural_order,
}


@pytest.mark.parametrize("name", PARSERS)
@given(text=soup | st.text(max_size=40))
def test_any_text_gives_a_value_or_a_named_error(name, text):
    with contextlib.suppress(Malformed):
        PARSERS[name](text)


@given(st.binary(min_size=8, max_size=64))
def test_any_pci_configuration_space_gives_a_register(capabilities):
    space = (bytes(256) + capabilities).decode("utf-8", "surrogateescape")
    assert 0 <= int(access_control(space), 16) <= 0xFFFF


@given(st.lists(st.text(st.sampled_from(" \t\n\\'\"`$#;&|(}a"), max_size=8), max_size=4))
def test_quoted_words_come_back(words):
    (statement,) = shell.parse_script(shlex.join(["echo", *words]), "a")
    assert [shell.expand(word, {"a": "!"}) for word in statement.words[1:]] == words


def test_limits_on_scripts():
    with pytest.raises(Malformed, match="nested more than"):
        shell.parse_script("if a; then\n" * 10_000, "a")
    with pytest.raises(Malformed, match="more than 100000 words"):
        shell.parse_script("a " * 100_001, "a")
    doubling = "A=x\n" + 'A="$A$A"\n' * 12 + 'B="$A$A"\n'
    assert grub.parse_defaults([("a", doubling)]).values["B"] == shell.UNKNOWN


@given(st.lists(st.tuples(names, st.text("ab =-", max_size=5)), max_size=5))
def test_kernel_arguments_come_back(pairs):
    line = " ".join(f'{name}="{value}"' for name, value in pairs)
    assert proc.parse_command_line(f"{line} -- init\n") == tuple(map("=".join, pairs))


@given(st.dictionaries(names, st.integers(0, 511)))
def test_majors_come_back(majors):
    listed = "".join(f"{major:3} {name}\n" for name, major in majors.items())
    text = f"Character devices:\n{listed}\nBlock devices:\n  7 loop\n"
    assert proc.parse_character_majors(text) == majors


@given(st.lists(names, max_size=5), st.sampled_from([" ", "\t", " \\\n  "]))
def test_modprobe_lines_come_back(modules, gap):
    text = "".join(f"# {name}\n\n options{gap}{name}{gap}a=1\n" for name in modules)
    found = modprobe.parse_directives(text, "a")
    assert [(each.module, each.rest) for each in found] == [(name, "a=1") for name in modules]
    assert all(text.split("\n")[each.line - 1].startswith(" options") for each in found)


@given(st.integers(0, 2**32 - 1), st.sampled_from(["{}", "0{:o}", "0x{:x}", "0X{:X}"]))
def test_module_parameters_in_any_base(number, form):
    assert modprobe.parse_number(form.format(number)) == number


@given(names, names, st.lists(names, min_size=1, max_size=3), st.sampled_from(["\n", "\r\n"]))
def test_both_source_formats_mean_the_same(host, suite, components, end):
    url, listed = f"http://{host}/", " ".join(components)
    one_line = f"deb [signed-by=/k] {url} {suite} {listed}{end}"
    fields = ("Types: deb", f"URIs: {url}", f"Suites: {suite}", f"Components: {listed}")
    deb822 = end.join([*fields, "Signed-By: /k", ""])
    (old,), (new,) = apt.parse_sources(one_line, "a.list"), apt.parse_sources(deb822, "a.sources")
    assert old == new._replace(path="a.list")


@given(st.dictionaries(names, st.dictionaries(names, names)), st.sampled_from(["\n", "\r\n"]))
def test_ini_comes_back(sections, end):
    lines = [
        line
        for name, keys in sections.items()
        for line in (f"[{name}]", "; note", *(f"{key} = {value}" for key, value in keys.items()))
    ]
    assert dnf.parse_ini("\ufeff" + end.join(lines), "a") == sections


@given(st.lists(st.text("a<&>\"' ", max_size=9).map("GPU {}.".format), max_size=4))
def test_gpu_names_come_back(models):
    cards = "".join(f"<gpu><product_name>{escape(name)}</product_name></gpu>" for name in models)
    report = nvidia_smi.parse_report(f"WARNING: a < b\n<nvidia_smi_log>{cards}</nvidia_smi_log>\n!")
    assert [gpu.name for gpu in report.gpus] == models


@given(numbers, numbers)
def test_versions_order_by_number(one, other):
    first, second = ("{}.{}.{:02}".format(*each) for each in (one, other))
    assert (Version.of(f"3:{first}-1") < Version.of(second)) == (one < other)
    assert (Version.of(first) in VersionRange(f">={second}")) == (one >= other)
    assert (natural_order(first) < natural_order(second)) == (one < other)


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("595.84", "595.84"),
        ("535.54.03", "535.54.03"),
        ("550.107.02-0ubuntu0.24.04.1", "550.107.02"),
        ("510.60.02-0lambda0~20.04.1", "510.60.02"),
        ("5:28.2.2-1~ubuntu.24.04~noble", "28.2.2"),
        ("v2.0.5-k3s1.32", "2.0.5"),
        ("v1.1.12-0-g51d5e94", "1.1.12"),
    ],
)
def test_versions_as_vendors_write_them(text, version):
    assert str(Version.of(text)) == version


def test_versions_that_sort_wrongly_as_text():
    ordered = ("1.15.0-rc.3", "1.15.0", "550.54.14", "550.120", "580.95.05", "580.105.08")
    assert all(Version.of(one) < Version.of(other) for one, other in itertools.pairwise(ordered))


@pytest.mark.parametrize(
    ("banner", "version", "flavour"),
    [
        (
            "x86_64 Kernel Module  550.90.07  Fri May 31 09:35:42 UTC 2024",
            "550.90.07",
            "proprietary",
        ),
        ("aarch64 Kernel Module  550.120  Fri Sep 13", "550.120", "proprietary"),
        ("Open Kernel Module for x86_64  515.43.04  Release Build", "515.43.04", "open"),
    ],
)
def test_the_loaded_drivers_banner(empty_host, banner, version, flavour):
    text = f"NVRM version: NVIDIA UNIX {banner}\nGCC version:  gcc version 12.2.0\n"
    empty_host.write("/proc/driver/nvidia/version", text)
    loaded = loaded_driver(empty_host.snapshot())
    assert (str(loaded.version), loaded.flavour) == (version, flavour)


def test_the_recorded_majors():
    majors = proc.parse_character_majors((RECORDED / "proc-devices.txt").read_text())
    assert (majors["nvidia"], majors["nvidia-uvm"], majors.get("loop")) == (195, 239, None)


def test_the_shells_patterns_have_no_repeat_that_debian_12s_python_gets_wrong(capsys):
    for pattern in vars(shell).values():
        if isinstance(pattern, re.Pattern):
            re.compile(pattern.pattern, re.DEBUG)
    parsed = capsys.readouterr().out
    assert "MAX_REPEAT" in parsed and "POSSESSIVE" not in parsed
