import json
import tomllib
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuready.errors import Malformed
from gpuready.model.engines import containerd
from gpuready.parsers import crio, kubelet, slurm
from gpuready.parsers.containerd import load
from gpuready.parsers.flags import parse_flags
from gpuready.parsers.toml_edit import with_value
from gpuready.parsers.toml_settings import Setting
from gpuready.text.versions import Version
from gpuready.wanted.containerd import edit, unmet
from tests.support.containerd_configs import generate, our_answer, snapshots_of
from tests.support.cri import NEW, OLD, RECORDED_DUMPS, use_containerd

VERSIONS = ["1.6.20", "1.7.24", "2.1.9", "2.3.4"]
POLICY = "{engines: {containerd: , default_runtime: nvidia}, cgroup: {driver: systemd}}"
VALUES = st.sampled_from(["1", "2", "3", "true", '"x"', '""', "[]", '["a"]', "[{}]", "{}", "{a=1}"])


def toml_of(*keys):
    """Real keys with values of any type."""
    chosen = st.dictionaries(st.sampled_from(keys), VALUES, max_size=4)
    return chosen.map(lambda pairs: "".join(f"{key} = {value}\n" for key, value in pairs.items()))


def words_of(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=3), max_size=25).map("".join)


def values_in(text):
    return dict(Setting.of(tomllib.loads(text), "", ()).leaves())


@pytest.mark.parametrize("version", VERSIONS)
def test_we_agree_with_what_the_real_containerd_dumped(host, version):
    use_containerd(host, version)
    holding = snapshots_of(host)
    recorded = (RECORDED_DUMPS / f"{version}.jsonl").read_text().splitlines()
    ours = [our_answer(holding(generate(seed))) for seed in range(len(recorded))]
    assert ours == [json.loads(line) for line in recorded]


@pytest.mark.parametrize("version", VERSIONS)
def test_an_edit_keeps_everything_else_and_is_needed_once(host, version):
    use_containerd(host, version)
    holding, policy = snapshots_of(host), host.policy(POLICY)
    ours = {"SystemdCgroup", "BinaryName", "runtime_type", "default_runtime_name"}
    for seed in range(1000, 1040):
        before = generate(seed)
        if our_answer(holding(before)) == "refused":
            continue
        after = before | edit(holding(before), policy, before)
        snapshot = holding(after)
        assert unmet(snapshot, policy, containerd.effective_config(snapshot)) == [], seed
        assert edit(snapshot, policy, after) == {}, seed
        for path, text in before.items():
            assert after[path].count("#") == text.count("#"), seed
            now = values_in(after[path])
            changed = {key[-1] for key, old in values_in(text).items() if now[key] != old}
            assert changed <= ours | {"disabled_plugins"}, seed


@given(
    toml_of(
        "version",
        "imports",
        "disabled_plugins",
        "plugins",
        *(
            table + key
            for table in (OLD, NEW, "plugins.cri")
            for key in (
                "",
                ".containerd",
                ".containerd.default_runtime_name",
                ".containerd.default_runtime.runtime_type",
                ".containerd.runtimes",
                ".containerd.runtimes.runc",
                ".containerd.runtimes.nvidia.options",
                ".registry.mirrors",
            )
        ),
    )
    | st.text(),
    st.sampled_from(VERSIONS),
)
def test_any_containerd_file_is_read_or_called_malformed(text, version):
    with suppress(Malformed):
        config = load("/c.toml", Version.of(version), {"/c.toml": text}.get, lambda pattern: [])
        has_default = containerd.handlers(config).default is not None
        assert has_default or containerd.cri_refusals(config)
        assert all(each.path == "/c.toml" for _, each in containerd.ignored_settings(config))


@given(
    toml_of("a", "a.b", "a.b.c", "a.d", "e"),
    st.sampled_from(["", "[a]\n", "[f]\n"]),
    st.sampled_from([("e",), ("a", "b"), ("a", "b", "c"), ("f", "a", "g")]),
    st.sampled_from([True, "x", [], {"h": {"i": 1}}]),
)
def test_setting_a_toml_value_sets_it_or_refuses(text, header, key, value):
    with suppress(Malformed, tomllib.TOMLDecodeError):
        edited = with_value(f"# top\n{header}{text}", "c.toml", key, value)
        assert Setting.of(tomllib.loads(edited), "", ()).get(*key).plain == value
        assert "# top" in edited


@given(
    toml_of(
        "crio",
        "crio.runtime",
        "crio.runtime.default_runtime",
        "crio.runtime.runtimes",
        "crio.runtime.runtimes.a",
        "crio.runtime.runtimes.a.runtime_path",
    )
    | st.text()
)
def test_any_crio_file_is_read_or_called_malformed(text):
    with suppress(Malformed):
        table = crio.parse_runtime_table(text, "f")
        assert crio.combined([table, table]).plain == table.plain


@given(words_of("a", ": ", "\n", "  ", "- ", "{", "}", "[", "\t", "&x ", "*x", "---\n", "!!int "))
def test_any_kubelet_file_is_read_or_called_malformed(text):
    with suppress(Malformed):
        assert isinstance(kubelet.parse_mapping(text, "f"), dict)


@given(words_of("Gres", "File", "=", "gpu", ":", "2", ",", "[0-3]", "[", " ", "\\", "\n", "#", '"'))
def test_any_slurm_file_is_read_or_called_malformed(text):
    with suppress(Malformed):
        for line in slurm.parse_config(text, "f"):
            assert line.values and all(line.names("file"))
            assert all(count >= 0 for count in slurm.gpu_counts(line).values())


@given(st.dictionaries(st.from_regex(r"[a-z][a-z-]*", fullmatch=True), st.text("a/=", min_size=1)))
def test_a_flag_means_the_same_with_a_space_or_an_equals_sign(flags):
    spaced = [word for name, value in flags.items() for word in (f"--{name}", value)]
    joined = [f"--{name}={value}" for name, value in flags.items()]
    assert parse_flags(spaced) == parse_flags(joined) == list(flags.items())


@pytest.mark.parametrize(
    "read, text",
    [
        (crio.parse_runtime_table, "a" + ".a" * 100_000 + " = 1"),
        (crio.parse_runtime_table, "a = " + "[" * 100_000),
        (kubelet.parse_mapping, "[" * 100_000),
    ],
    ids=["dotted", "arrays", "yaml"],
)
def test_deep_nesting_is_refused(read, text):
    with pytest.raises(Malformed, match="nest"):
        read(text, "f")
