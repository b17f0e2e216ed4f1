"""Which reducer a file at one of the usual places gets."""

import re
from typing import Optional

from . import commands, host_files, kernel, repositories, settings, units
from .withholding import Reducer, Withhold, reduced_by, without_comments

# The first that matches counts. gpuready's own units are compared whole, and hold no site's text.
_BY_PATH = (
    (r".*/timesyncd\.conf\.d/.*", host_files.time_servers),
    (r".*/systemd/system(?:\.control)?/(?!gpuready-)[^/]+|.*/systemd/.*\.d/[^/]+", units.unit),
    (r"/etc/systemd/system\.conf", units.unit),
    (r".*/daemon\.json", settings.daemon_json),
    (r".*/hooks\.d/.*\.json", settings.oci_hook),
    (r".*\.toml|/etc/crio/.*|.*/containers\.conf(?:\.d/.*)?", settings.toml),
    (r"(?:/etc|/run|/var/run)/cdi/.*", settings.cdi_spec),
    (r"/var/lib/kubelet/config\.yaml|/etc/rancher/.*\.ya?ml", settings.kubelet_config),
    (r".*/kubelet_internal_checkpoint", settings.device_checkpoint),
    (r"/var/snap/microk8s/current/args/kubelet", commands.flags_file),
    (r"/etc/default/grub(?:\.d/.*)?|/boot/.*/grub\.cfg", kernel.grub_script),
    (r"/etc/(?:default|sysconfig)/[^/]+|.*\.env", commands.environment_file),
    (r"/proc/cmdline|.*/kernel/cmdline", kernel.command_line_file),
    (r"/proc/modules", kernel.loaded_modules),
    (r"/boot/.*/grubenv", kernel.grub_environment),
    (r".*/loader/(?:loader|entries/.*)\.conf", kernel.loader_entry),
    (r".*/modprobe\.d/.*", kernel.modprobe_config),
    (r".*/modules-load\.d/.*|/etc/(?:initramfs-tools/)?modules", kernel.module_list),
    (r".*/udev/rules\.d/.*|/etc/rc\.local", kernel.node_commands),
    (r"/etc/apt/sources\.list(?:\.d/.*\.list)?", repositories.apt_list),
    (r"/etc/apt/sources\.list\.d/.*\.sources", repositories.apt_sources),
    (r"/etc/apt/apt\.conf(?:\.d/.*)?", repositories.apt_config),
    (r"/etc/yum\.repos\.d/.*|/etc/dnf/(?!plugins/versionlock\.list).*", repositories.dnf_config),
    (r".*/os-release|/etc/selinux/config", host_files.identity),
    (r"/etc/fstab|/proc/mounts", host_files.mount_table),
    (r"/etc/(?:\w+/)?(?:chrony|ntp)\.conf", host_files.time_servers),
    (r".*/(?:slurm|gres|cgroup)\.conf", host_files.slurm_config),
    (
        r".*/sysctl\.d/.*|/etc/security/limits\..*|/etc/dnf/plugins/versionlock\.list"
        r"|/etc/(?:hostname|containers/storage\.conf)|.*/(?:apptainer|singularity)\.conf"
        r"|.*/zram-generator\.conf|.*/booleans\.local",
        without_comments,
    ),
)
_PATHS = re.compile("|".join("({})".format(pattern) for pattern, _ in _BY_PATH), re.DOTALL)


def reduced(path: str, text: str) -> str:
    reducer = reducer_for(path)
    return reduced_by(reducer, text, Withhold()) if reducer else text


def reducer_for(path: str) -> Optional[Reducer]:
    match = _PATHS.fullmatch(path)
    return _BY_PATH[match.lastindex - 1][1] if match and match.lastindex else None
