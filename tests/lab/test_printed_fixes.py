"""Breaks a guest in many ways, and mends it with nothing but the fixes that `check` prints."""

import shlex
import textwrap

import pytest

pytestmark = pytest.mark.extended

MOST_AUDITS_OF_A_STAGE = 5
LIBRARIES = "/usr/lib/x86_64-linux-gnu"
TOOLKIT = "/etc/nvidia-container-runtime/config.toml"
CONTAINERD = "/etc/containerd/config.toml"
CONTAINER = "docker run --rm --network none --gpus all busybox:lab sh -c ': <>/dev/nvidia1'"


def sed(script, path):
    """Fails if it changes nothing, since a break that breaks nothing proves nothing."""
    edit = f"sed -i -E {shlex.quote(script)} {path}"
    return f"cp {path} /tmp/was && {edit} && ! cmp -s /tmp/was {path}"


def programs(*paths):
    return " && ".join(f"install -D /bin/true {path}" for path in paths)


# A stage holds breaks that are independent, each with the check that must report it. One audit of
# an emulated guest is slow, so they share their audits, and the last stage its reboot.
STAGES = (
    (
        ("nodes.present", "modprobe nvidia-modeset && rm -f /dev/nvidia-modeset"),
        ("driver.module-for-kernel", sed("/nvidia/d", "/lib/modules/$(uname -r)/modules.dep")),
        (
            "driver.libraries-found",
            f"mkdir /tmp/away && mv {LIBRARIES}/libcuda.so* /tmp/away && ldconfig"
            f" && mv /tmp/away/* {LIBRARIES}",
        ),
        ("nodes.numbers", "rm /dev/nvidia-uvm-tools && mknod -m 666 /dev/nvidia-uvm-tools c 99 1"),
        ("nodes.made-at-boot", "systemctl disable gpuready-devices.service"),
        ("driver.persistence", "systemctl mask --now nvidia-persistenced.service"),
        ("docker.running", "systemctl mask --now docker.socket docker.service"),
        ("containerd.running", "systemctl disable --now containerd.service"),
        ("toolkit.no-cgroups", sed(r"s/^load-kmods.*/&\nno-cgroups = true/", TOOLKIT)),
        ("kernel.limits", "sysctl kernel.keys.root_maxkeys=1"),
        (
            "enroot.gpu-hook",
            programs("/usr/bin/enroot", "/usr/bin/unsquashfs")
            + " && install -Dm644 /dev/null /etc/enroot/hooks.d/98-nvidia.sh",
        ),
        ("enroot.user-namespaces", "sysctl user.max_user_namespaces=0"),
        (
            "fabric.manager-needed",
            "printf '[Service]\\nType=oneshot\\nExecStart=/bin/false\\n[Install]\\n"
            "WantedBy=multi-user.target\\n' >/etc/systemd/system/nvidia-fabricmanager.service"
            " && ! systemctl enable --now nvidia-fabricmanager.service",
        ),
    ),
    (
        (
            "packages.configured",
            sed(
                "/^Package: libnvidia-container1$/,/^Status/s/ok installed/ok half-configured/",
                "/var/lib/dpkg/status",
            ),
        ),
        (
            "driver.libraries-found",
            f"install -D {LIBRARIES}/libcuda.so.1 /usr/local/cuda/lib64/stubs/libcuda.so"
            " && echo /usr/local/cuda/lib64/stubs >/etc/ld.so.conf.d/00-cuda.conf && ldconfig",
        ),
        ("nodes.present", "rm /dev/nvidia-uvm"),
        ("driver.persistence", "systemctl stop nvidia-persistenced.service"),
        ("toolkit.ldconfig", sed(r's|^ldconfig.*|ldconfig = "@/sbin/ldconfig.gone"|', TOOLKIT)),
        ("containerd.nvidia-runtime", sed(r"s/runtimes\.\"?nvidia\"?/runtimes.old/", CONTAINERD)),
        (
            "docker.nvidia-runtime",
            "jq 'del(.runtimes)' /etc/docker/daemon.json >/tmp/new"
            " && cp /tmp/new /etc/docker/daemon.json && systemctl reload docker",
        ),
        ("cdi.paths-exist", sed(r"s/libcuda\.so\.580/libcuda.so.570/", "/var/run/cdi/nvidia.yaml")),
        (
            "apptainer.user-namespaces",
            programs("/usr/bin/apptainer") + " && sysctl kernel.unprivileged_userns_clone=0",
        ),
    ),
    (
        ("driver.libraries-found", f": >{LIBRARIES}/libcuda.so.1"),
        (
            "advisories.toolkit-features",
            f"printf '[features]\\nallow-ldconfig-from-container = true\\n' >>{TOOLKIT}",
        ),
        (
            "toolkit.config-valid",
            sed(r's/^(supported-driver-capabilities = ").*/\1compute,grafics"/', TOOLKIT),
        ),
        (
            "boot.default-entry",
            sed(r"s|/vmlinuz-[^ \t]+|/vmlinuz-6.1.0-9-amd64|", "/boot/grub/grub.cfg"),
        ),
        (
            "driver.options",
            "echo 'options nvidia NVreg_NvLinkDisable=1' >/etc/modprobe.d/site.conf",
        ),
    ),
)


def problems(site):
    findings = site.findings().items()
    return {id: each for id, each in findings if each["outcome"] in ("fail", "warn", "unknown")}


def paste(guest, fix):
    """As the login user, indented as a report shows it, and saying yes to apt."""
    guest.write("/tmp/fix", textwrap.indent(fix, "    ") + "\n")
    before = guest.boot_id
    result = guest.run("yes | runuser -l ops -c 'bash /tmp/fix'", check=False, timeout=600)
    print(f"{fix}\n-> {result.returncode} {(result.stdout + result.stderr)[-600:]}")
    if "systemctl reboot" in fix and result.returncode != 1:
        guest.wait_for_boot(after=before)


def mend(site, known):
    """Returns the checks that reported something, and the findings that no fix has cured."""
    reported = set()
    for _ in range(MOST_AUDITS_OF_A_STAGE):
        found = {id: each for id, each in problems(site).items() if id not in known}
        if not found:
            break
        reported |= set(found)
        # A reader leaves the reboot until nothing else is left to do.
        gentle = [each for each in found.values() if "systemctl reboot" not in each["fix"]]
        for finding in gentle or list(found.values())[:1]:
            print(f"== {finding['id']}: {finding['message']}")
            paste(site.guest, finding["fix"])
    return reported, found


def test_the_printed_fixes_mend_the_host(site):
    assert sum(map(len, STAGES)) >= 25
    site.policy = {"engines": {"docker": {}, "containerd": {}}}
    known = problems(site)
    assert [each for each in known.values() if each["outcome"] != "warn"] == []
    faults = []
    for stage in STAGES:
        for _, command in stage:
            if (broken := site.guest.run(command, check=False)).returncode:
                faults.append(f"could not run {command}: {broken.stderr}")
        reported, left = mend(site, known)
        faults += [f"{id} reported nothing" for id, _ in stage if id not in reported]
        faults += [f"{id} is not cured: {each['message']}" for id, each in left.items()]
    assert not faults, "\n".join(faults)
    site.guest.run(CONTAINER)


def test_real_journals_name_why_a_container_and_dockerd_did_not_start(site):
    guest, site.policy = site.guest, {"engines": {"docker": {}}}
    guest.run("! docker run --rm --network none --device /dev/nvidia7 busybox:lab true")
    guest.run("journalctl --sync")
    assert "/dev/nvidia7 was not there" in problems(site)["logs.containers"]["message"]

    guest.write("/etc/docker/daemon.json", '{"storage-driver": "zfs"}')
    guest.run("! systemctl restart docker")
    guest.wait_until("systemctl is-failed docker")
    found = problems(site)
    assert "storage driver does not work" in found["logs.services"]["message"]
    assert found["logs.services"]["outcome"] == "fail"
