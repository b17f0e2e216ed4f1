"""A package manager's or a service's error stays readable, and gives no secret away."""

import random
import string
import uuid

import pytest

from gpuready.evidence.complaints import complaint

ERRORS = (
    "E: Version '580.95.05-0ubuntu0.24.04.2' for 'libnvidia-container1:amd64' was not found",
    "nvidia-open : Depends: nvidia-kernel-open-dkms (>= 550.163.01-2~deb13u1) but 1.2+dfsg is held",
    "The following signatures couldn't be verified: NO_PUBKEY A4B469963BF863CC",
    "E: Could not get lock /var/lib/dpkg/lock-frontend. It is held by process 1234 (apt-get)",
    "nothing provides kernel-devel = 5.14.0-570.el9_6.x86_64 needed by dkms-3:3.2.1-1.el9.noarch",
    "Consult /var/lib/dkms/nvidia/580.95.05/build/make.log; needs 512MB in /boot (aarch64)",
    '2026-12-26T07:52:41.123456789Z level=fatal msg="overlay2 is not supported over ext4"',
    "failed to load plugin io.containerd.grpc.v1.cri: no IPv6, GPUs or SystemdCgroup; ExecStartPre",
    "files.put failed: OSError, then JSONDecodeError, for the unit containerd.service",
    "ModuleNotFoundError: No module named 'requests'",
    "GPU-8f3a1c2d-1111-2222-3333-0123456789ab has less than 16 MiB free",
    "NVRM: API mismatch for NVreg_EnableMSI=1, with PATH=/usr/bin and k3s",
)
QUOTING = (
    "E: Type '§' is not known on line 3 in source list /etc/apt/sources.list",
    "Error: Bad id for repo: §, byte = : 3",
    'unable to configure the Docker daemon: invalid log opt "§"',
    "+ docker login -p § registry.example.com",
    "could not open /run/secrets/§/file",
)


@pytest.mark.parametrize("said", ERRORS)
def test_a_usual_error_is_shown_whole(said):
    assert complaint(said) == said


@pytest.mark.parametrize("said", QUOTING)
def test_a_random_string_is_withheld_wherever_it_stands(said):
    chance = random.Random(said)
    alphabets = (string.ascii_letters + string.digits, "0123456789abcdef", string.ascii_uppercase)
    secrets = ["".join(chance.choices(each, k=20)) for each in alphabets for _ in range(50)]
    secrets += [str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(50)]
    shown = {complaint(said.replace("§", secret)) for secret in secrets}
    assert shown == {said.replace("§", "REDACTED")}


def test_a_variables_value_is_withheld_however_plain():
    assert complaint("starting with WANDB=letmein") == "starting with WANDB=REDACTED"
