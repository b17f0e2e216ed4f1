import json

import pytest

from gpuready.errors import Malformed
from gpuready.parsers.cdi import parse_spec
from tests.support import engines
from tests.support.engines import CONFIG_TOML, cdi_spec, only, problems, write_spec
from tests.support.healthy_driver import DRIVER, LIBRARIES, UUIDS
from tests.support.healthy_engines import RUNTIME

SPEC, REFRESHED = "/etc/cdi/nvidia.yaml", "/run/cdi/nvidia.yaml"
HOOK_FILE = "/usr/share/containers/oci/hooks.d/oci-nvidia-hook.json"


def add_refresh_unit(host, **properties):
    text = (
        "[Service]\nType=oneshot\nExecStart=/usr/bin/nvidia-ctk cdi generate\n"
        "Environment=NVIDIA_CTK_CDI_OUTPUT_FILE_PATH=/var/run/cdi/nvidia.yaml\n"
    )
    host.unit("nvidia-cdi-refresh.service", text, **{"ActiveState": "inactive"} | properties)


def add_hook(host, program):
    hook = {"path": program, "env": ["LICENCE=hunter2"]}
    host.write(HOOK_FILE, json.dumps({"version": "1.0.0", "hook": hook, "when": {"always": True}}))


@pytest.mark.parametrize("path", [SPEC, "/run/cdi/nvidia.json"])
def test_a_current_spec_passes(host, path):
    write_spec(host, path=path)
    engines.add_podman(host)
    add_refresh_unit(host, enabled=True)
    findings = host.audit()
    judged = "specs-load paths-exist device-numbers engine-support refresh"
    assert {findings[f"cdi.{name}"].outcome for name in judged.split()} == {"pass"}
    assert findings["podman.gpu-route"].outcome == findings["podman.oci-hook"].outcome == "pass"
    assert problems(host) == {}


@pytest.mark.parametrize(
    "old, new, says",
    [
        ("hookName:", "hook_name:", "unknown field hook_name"),
        ("kind: nvidia.com/gpu", "kind: nvidia.com", "kind cannot be"),
        ("kind: nvidia.com/gpu", "kind: nvidia.com/gpu\nkind: a/b", "repeated field kind"),
        ("cdiVersion: 0.5.0", "cdiVersion: 0.4.0", "needs cdiVersion 0.5.0"),
        ("cdiVersion: 0.5.0", "cdiVersion: 0.9.0", "there is no cdiVersion 0.9.0"),
        ("major: 195", "major: '195'", "major must be a number"),
        ("=void", "", "must be NAME=value"),
        ("name: all", "name: '0'", "device 0 is defined twice"),
        ("devices:", "devices: [", "not YAML"),
        ("devices:", "annotations: " + "[" * 70 + "]" * 70 + "\ndevices:", "more than 64 deep"),
    ],
    ids=lambda value: value[:24],
)
def test_a_spec_that_the_library_rejects(host, old, new, says):
    write_spec(host)
    host.replace(SPEC, old, new)
    engines.add_podman(host)
    assert says in only(host, "cdi.specs-load").message


def test_files_that_the_library_does_not_load_are_not_judged(host):
    write_spec(host, cdi_spec(driver="535.161.07"), "/etc/cdi/nvidia.yaml.bak")
    write_spec(host, cdi_spec(driver="535.161.07"), "/etc/cdi/old/nvidia.yaml")
    host.write("/etc/cdi/other.yaml", "kind: example.com/fpga\nbroken: [")
    assert problems(host) == {}
    write_spec(host, path="/etc/cdi/nvidia.yml")
    assert "is not read" in only(host, "cdi.specs-load", "warn").message


def test_two_files_of_one_folder_cancel_each_other(host):
    write_spec(host)
    write_spec(host, path=REFRESHED)
    assert problems(host) == {}
    write_spec(host, path="/etc/cdi/nvidia.json")
    assert "so neither counts" in only(host, "cdi.specs-load").message


def test_cdi_spec_names_the_previous_drivers_files(host):
    write_spec(host, cdi_spec(driver="535.161.07"))
    finding = only(host, "cdi.paths-exist")
    assert "libcuda.so.535.161.07" in finding.message
    assert finding.fix == f"nvidia-ctk cdi generate --output={SPEC}"
    write_spec(host)
    assert problems(host) == {}


def test_a_stale_spec_from_a_sparse_tree(empty_host):
    empty_host.write(f"{LIBRARIES}/libnvidia-ml.so.{DRIVER}")
    write_spec(empty_host, cdi_spec(driver="535.161.07"))
    only(empty_host, "cdi.paths-exist", live=False)
    write_spec(empty_host)
    assert problems(empty_host, live=False) == {}


def test_the_later_folder_wins(host):
    add_refresh_unit(host, enabled=True)
    write_spec(host, cdi_spec(driver="535.161.07"))
    write_spec(host, path=REFRESHED)
    assert "a later spec hides it" in only(host, "cdi.paths-exist", "warn").message
    write_spec(host)
    write_spec(host, cdi_spec(driver="535.161.07"), REFRESHED)
    assert only(host, "cdi.paths-exist").fix == "systemctl restart nvidia-cdi-refresh.service"


def test_a_folder_that_docker_names_is_searched(host):
    engines.daemon_json(host, {"cdi-spec-dirs": ["/opt/cdi/"]})
    write_spec(host, cdi_spec(driver="535.161.07"), "/opt/cdi/gpus.yaml")
    assert only(host, "cdi.paths-exist").message.startswith("/opt/cdi/gpus.yaml")


def test_a_recorded_major_that_has_moved(host):
    write_spec(host, cdi_spec(uvm_major=511))
    message = only(host, "cdi.device-numbers").message
    assert "/dev/nvidia-uvm is 511:0 in the spec and 239:0 on the host" in message


def test_a_uuid_that_leads_to_another_gpus_node(host):
    spec = cdi_spec()
    spec["devices"][1]["name"], spec["devices"][2]["name"] = UUIDS[1], UUIDS[0]
    write_spec(host, spec)
    assert f"{UUIDS[1]} is /dev/nvidia0 in the spec" in only(host, "cdi.device-numbers").message


def test_a_node_that_the_host_lacks(host):
    spec = cdi_spec()
    spec["containerEdits"]["deviceNodes"].append({"path": "/dev/dri/card1"})
    write_spec(host, spec)
    assert "/dev/dri/card1 is not on the host" in only(host, "cdi.device-numbers").message


def test_cdi_spec_too_new_for_the_engine(host):
    spec = cdi_spec(version="0.7.0")
    spec["devices"][0]["containerEdits"]["additionalGids"] = [44]
    write_spec(host, spec)
    engines.add_podman(host, "4.9.3")
    finding = only(host, "cdi.engine-support")
    assert "CDI 0.7.0, which Podman reads from 5.1; this is 4.9.3" in finding.message
    assert "--feature-flag no-additional-gids-for-device-nodes" in finding.fix
    write_spec(host)
    assert problems(host) == {}
    write_spec(host, spec)
    engines.add_podman(host, "5.1.0")
    assert problems(host) == {}


def test_an_engine_that_does_not_use_cdi_need_not_read_the_spec(host):
    write_spec(host, cdi_spec(version="1.0.0"))
    assert problems(host) == {}
    engines.daemon_json(host, {"features": {"cdi": True}})
    assert only(host, "cdi.engine-support").fix == "# Upgrade Docker to 28.1 or later."


def test_cdi_mode_needs_a_spec(host):
    host.write(CONFIG_TOML, '[nvidia-container-runtime]\nmode = "cdi"\n')
    engines.default_to_nvidia(host)
    engines.add_podman(host)
    only(host, "cdi.spec-present")
    assert problems(host, live=False) == {}
    write_spec(host)
    assert host.audit()["cdi.spec-present"].outcome == "pass"


def test_a_refresh_unit_that_failed_or_is_disabled(host):
    write_spec(host, path=REFRESHED)
    add_refresh_unit(host)
    assert "gone after the next boot" in only(host, "cdi.refresh", "warn").message
    add_refresh_unit(host, enabled=True, ActiveState="failed")
    assert "has failed" in only(host, "cdi.refresh", "warn").message


@pytest.mark.parametrize("version, says", [("5.4.2", "no CDI spec"), ("3.4.4", "cannot read")])
def test_podman_without_a_route_to_the_gpus(host, version, says):
    engines.add_podman(host, version)
    assert says in only(host, "podman.gpu-route", "warn").message


def test_podmans_old_hook(host):
    engines.add_podman(host)
    add_hook(host, f"{RUNTIME}-hook")
    assert problems(host) == {}
    assert "hunter2" not in host.snapshot().model_dump_json()
    write_spec(host)
    assert "conflicts with the CDI spec" in only(host, "podman.oci-hook", "warn").message
    add_hook(host, "/usr/bin/nvidia-container-toolkit")
    assert "which is not there" in only(host, "podman.oci-hook").message
    host.write("/etc/containers/containers.conf", '[engine]\nhooks_dir = ["/opt/hooks"]\n')
    assert problems(host) == {}


def test_a_containers_conf_that_does_not_parse(host):
    engines.add_podman(host)
    host.write("/etc/containers/containers.conf.d/gpu.conf", "# GPUs\n[engine]\nruntime = nvidia\n")
    assert "gpu.conf:3: not TOML" in only(host, "podman.config-parses").message


def test_podmans_default_runtime(host):
    engines.add_podman(host)
    text = '[engine]\nruntime="nvidia"\n[engine.runtimes]\nnvidia=["%s"]\n'
    host.write("/etc/containers/containers.conf", text % "/opt/nvidia-container-runtime")
    only(host, "podman.runtime-exists")
    host.write("/etc/containers/containers.conf", text % RUNTIME)
    assert problems(host) == {}
    assert host.audit()["podman.runtime-exists"].outcome == "pass"


def test_specs_that_differ_only_in_uuids_each_keep_their_own():
    def names(*uuids):
        edits = "  containerEdits: {deviceNodes: [{path: /dev/nvidia0}]}\n"
        devices = "".join(f"- name: {uuid}\n{edits}" for uuid in uuids)
        text = f"cdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices:\n{devices}"
        return list(parse_spec(text, "/etc/cdi/nvidia.yaml").devices)

    one, other = (f"GPU-{digit * 8}-2222-3333-4444-555555555555" for digit in "ab")
    assert names(one, other) == [one, other] and names(other, one) == [other, one]
    with pytest.raises(Malformed, match=f"{one} is defined twice"):
        names(one, one)
