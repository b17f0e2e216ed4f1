"""Debian's own NVIDIA driver, built by DKMS. It cannot load without a GPU."""

import pytest

from . import shell
from .site import CHECKOUT, PROGRAMS

pytestmark = [pytest.mark.extended, pytest.mark.fills_a_core]


def test_the_driver_deploy_installs_debians_driver_and_dkms_builds_it(chroot, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("driver: {source: distribution, options: {NVreg_EnableGpuFirmware: 1}}\n")

    def deploy():
        argv = [PROGRAMS / "pyinfra", chroot.host, "deploys/driver.py", "-y"]
        argv += ["--data", f"gpuready_policy={policy}"]
        return shell.run(chroot.with_proc(argv), timeout=3000, cwd=CHECKOUT).stderr

    assert "install the driver" in deploy()
    version = chroot.run("dpkg-query -W -f '${Version}' libcuda1").stdout.partition("-")[0]
    assert f"{version}, {chroot.kernel}, x86_64: installed" in chroot.run("dkms status").stdout
    module = f"/lib/modules/{chroot.kernel}/updates/dkms/nvidia-current.ko*"
    assert chroot.run(f"modinfo -F version {module}").stdout.strip() == version
    assert "nvidia-kernel-dkms" in chroot.run("apt-mark showhold").stdout
    assert "modprobe.d/gpuready.conf" in chroot.run("lsinitramfs /boot/initrd.img-*").stdout
    assert "Success" not in deploy().partition("--> Results")[0]
