from gpuready.collector.topics.health import LAST_BOOT, gpus_found
from tests.support.healthy_driver import BUS_IDS

SCAN = """\
pci 0000:17:00.0: [10de:22a3] type 00 class 0x068000
pci 0000:3b:00.0: [10de:20b5] type 00 class 0x030200 PCIe Endpoint
pci 0000:3b:00.4: [10de:20b5] type 00 class 0x030200
pci 0000:3b:01.0: [10de:20b5] type 00 class 0x030200
pci 0000:02:00.0: [1a03:2000] type 00 class 0x030000
pci 0000:af:00.0: [10de:2684] type 00 class 0x030000
pci 0000:af:00.1: [10de:22ba] type 00 class 0x040300
pci 0000:3b:00.0: [10de:20b5] type 00 class 0x030200
"""


def test_each_card_counts_once_and_no_other_function_does():
    assert gpus_found(SCAN) == "0000:3b:00.0 0000:af:00.0"


def test_gpus_that_have_only_moved_are_not_lost(host):
    host.command(LAST_BOOT, gpus_found(SCAN))
    assert host.audit()["gpus.none-lost"].outcome == "pass"


def test_a_count_in_the_policy_says_that_a_card_was_taken_out(host):
    host.command(LAST_BOOT, " ".join([*BUS_IDS, "0000:af:00.0"]))
    assert "missing: 0000:af:00.0" in host.only("gpus.none-lost", "warn").message
    assert host.problems("gpus: {count: 2}") == {}
