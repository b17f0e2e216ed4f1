"""What the operator is told when a program refuses a new file."""

import pytest

from gpuready.deploys.systemd import systemd
from tests.support.applying import Machine

# Quotes the whole file, which it finds where the real one does.
QUOTES_ALL = 'grep -r = "${SYSTEMD_UNIT_PATH%:}" | grep -v "#"'


@pytest.mark.parametrize("key", ["LimitMEMLOK", "SendSIGKIL", "NUMAPolcy"])
def test_a_mistyped_setting_is_named_and_a_secret_beside_it_is_not(host, monkeypatch, key):
    machine = Machine(host, monkeypatch, deploys=[systemd])
    machine.stand_in("systemd-analyze", QUOTES_ALL)
    settings = f"{{{key}: '1', SyslogIdentifier: x7Kq2LmZ9pR4vT1w}}"
    machine.policy = f"systemd: {{drop_ins: {{docker.service: {{Service: {settings}}}}}}}"
    [said] = machine.apply().summaries("stopped")
    assert f"{key}=1" in said and "SyslogIdentifier=" in said
    assert "x7Kq2LmZ9pR4vT1w" not in said
