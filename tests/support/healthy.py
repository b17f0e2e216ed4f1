"""A healthy Debian 13 host with two H100s, Docker and containerd."""

from tests.support import healthy_devices, healthy_driver, healthy_engines, healthy_health
from tests.support.host import FakeHost


def healthy_host(folder, memory=None):
    host = FakeHost(folder, memory)
    healthy_driver.add_system(host)
    healthy_driver.add_driver(host)
    healthy_engines.add_toolkit(host)
    healthy_engines.add_containerd(host)
    healthy_engines.add_docker(host)
    healthy_devices.add_cgroups(host)
    healthy_health.add_health(host)
    return host
