"""The driver and the hardware."""

from gpuready.collector.topics import health
from tests.support import driver_states, healthy_health, logs
from tests.support.field_steps import system
from tests.support.healthy_driver import (
    BUS_IDS,
    DRIVER,
    KERNEL,
    LIBRARIES,
    MODULE,
    add_pci_device,
    smi_xml,
)
from tests.support.mig import MigHost

DRIVER_ROOT = "/run/nvidia/driver"


def unfinished(host, name):
    host.package(name, f"{DRIVER}-1", "install ok half-configured")


def linker_cache(host, paths):
    for name in ("libcuda", "libnvidia-ml"):
        host.write(f"{LIBRARIES}/{name}.so.{DRIVER}", "\x7fELF")
    logs.linker_cache(host, *paths)


def unloaded(host):
    driver_states.unload(host)


def no_module(host):
    unloaded(host)
    host.remove(MODULE)
    host.write(driver_states.MODULES_DEP, "")


def no_driver(host):
    driver_states.uninstall(host)
    host.remove("/usr/bin/nvidia-smi", "/usr/bin/nvidia-modprobe", "/usr/bin/nvidia-pers*")
    host.write(driver_states.MODULES_DEP, "")
    host.stop_daemon("nvidia-persiste")
    no_persistence_unit(host)


def loaded(host, version):
    driver_states.load(host, version)


def module(host, version):
    driver_states.module(host, version)


def proprietary(host):
    driver_states.load(host, flavour="proprietary")
    driver_states.module(host, flavour="proprietary")


def secure_boot(host, signer):
    driver_states.secure_boot(host)
    driver_states.module(host, signer=signer)
    system.write(
        host, {"/proc/keys": f"0a1b2c3d I------ 1 perm 1f030000 0 0 asymmetri {signer}: X509\n"}
    )


def runfile(host):
    """NVIDIA's installer leaves no package, and no unit for the persistence daemon."""
    for name in [name for name, stanza in host.packages.items() if DRIVER in stanza]:
        host.package(name, None)
    host.program("/usr/bin/nvidia-uninstall")
    host.write("/var/lib/nvidia/log", f"1: {DRIVER}\n")
    no_persistence_unit(host)


def no_persistence_unit(host):
    unit = "nvidia-persistenced.service"
    host.remove(f"/usr/lib/systemd/system/{unit}")
    system.disabled(host, unit)
    del host.units[unit]


def driver_container(host):
    """The module is loaded, and all else of the driver lies in the container's root."""
    runfile(host)
    system.remove(
        host, ["/var/lib/nvidia", "/usr/bin/nvidia-uninstall", "/etc/modules-load.d/nvidia*"]
    )
    system.remove(host, [f"/usr/lib/modules/{KERNEL}/updates"])
    system.write(host, {driver_states.MODULES_DEP: "", "/run/nvidia/nvidia-driver.pid": "4711"})
    programs = [f"/usr/bin/nvidia-{name}" for name in ("smi", "modprobe", "persistenced")]
    system.remove(host, [*programs, f"{LIBRARIES}/libcuda*", f"{LIBRARIES}/libnvidia-ml*"])
    system.programs(host, [f"{DRIVER_ROOT}{path}" for path in (*programs, "/sbin/ldconfig")])
    for name in ("libcuda", "libnvidia-ml"):
        system.write(host, {f"{DRIVER_ROOT}{LIBRARIES}/{name}.so.{DRIVER}": "ELF"})
        system.link(host, {f"{DRIVER_ROOT}{LIBRARIES}/{name}.so.1": f"{name}.so.{DRIVER}"})


def no_devices(host):
    driver_states.smi_fails(host, "No devices were found", 6)


def smi_hangs(host):
    host.command("nvidia-smi", status="timed-out")


def smi_says(host, text):
    driver_states.smi_fails(host, text)


def report(host, values):
    """Elements of each GPU's part of nvidia-smi's report."""
    for gpu in range(len(BUS_IDS)):
        healthy_health.report(host, gpu, **values)


def vgpu(host, licence):
    report(host, {"virtualization_mode": "VGPU"})
    product = f"<license_status>{licence}</license_status>"
    product = f"<vgpu_software_licensed_product>{product}</vgpu_software_licensed_product>"
    end = "</gpu_virtualization_mode>"
    host.command("nvidia-smi", host.commands["nvidia-smi"]["stdout"].replace(end, end + product))


def mig(host, commands):
    MigHost(host).smi(*commands)


def device_id(host, device):
    driver_states.set_device_ids(host, device)


def gpus(host, count):
    """As many SXM modules on the bus and in the driver's lists."""
    for minor in range(len(BUS_IDS), count):
        bus_id = f"0000:{minor:02x}:00.0"
        add_pci_device(host, bus_id)
        host.node(f"/dev/nvidia{minor}", 195, minor)
        system.write(
            host, {f"/proc/driver/nvidia/gpus/{bus_id}/information": f"Device Minor: {minor}\n"}
        )
    head, first, second = host.commands["nvidia-smi"]["stdout"].split("<gpu id")
    more = (first.replace("00:06.0", f"{minor:02x}:00.0") for minor in range(2, count))
    head = head.replace("<attached_gpus>2<", f"<attached_gpus>{count}<")
    host.command("nvidia-smi", "<gpu id".join([head, first, *more, second]))


def second_gpu_not_taken(host):
    bus_id = BUS_IDS[1]
    host.remove(f"/sys/bus/pci/devices/{bus_id}/driver", "/dev/nvidia1")
    host.remove(f"/proc/driver/nvidia/gpus/{bus_id}")
    host.command("nvidia-smi", smi_xml([0]))


def last_boot_had(host, bus_ids):
    host.command(health.LAST_BOOT, " ".join(bus_ids))


def nvswitch(host):
    folder = "/sys/bus/pci/devices/0000:80:00.0"
    attributes = {"vendor": "0x10de", "device": "0x22a3", "class": "0x068000"}
    system.write(host, {f"{folder}/{name}": f"{value}\n" for name, value in attributes.items()})


def fabric_manager(host):
    system.packages(host, {"nvidia-fabricmanager": f"{DRIVER}-1"})
    system.programs(host, ["/usr/bin/nv-fabricmanager"])
    system.services(host, {"nvidia-fabricmanager.service": "/usr/bin/nv-fabricmanager"})


def infiniband(host, states):
    """An adapter for each state. All have been on the fabric."""
    numbered = {"ACTIVE": ("4: ACTIVE", "5: LinkUp"), "DOWN": ("1: DOWN", "2: Polling")}
    for number, state in enumerate(states):
        values = dict(zip(("state", "phys_state"), numbered[state], strict=True))
        values |= {"link_layer": "InfiniBand", "lid": "0x12", "rate": "400 Gb/sec (4X NDR)"}
        port = f"/sys/class/infiniband/mlx5_{number}/ports/1"
        system.write(host, {f"{port}/{name}": f"{value}\n" for name, value in values.items()})


def bound_to(host, module):
    for bus_id in BUS_IDS:
        host.link(f"/sys/bus/pci/devices/{bus_id}/driver", f"../../../bus/pci/drivers/{module}")


def node_mode(host, mode):
    """As NVreg_DeviceFileMode, which is read as C reads a number, with the group video."""
    number = int(mode, 8 if mode.startswith("0") else 10)
    options = f"options nvidia NVreg_DeviceFileMode={mode} NVreg_DeviceFileGID=44\n"
    host.write("/etc/modprobe.d/50-nvidia.conf", options)
    host.replace("/proc/driver/nvidia/params", "FileMode: 438", f"FileMode: {number}")
    host.replace("/proc/driver/nvidia/params", "FileGID: 0", "FileGID: 44")
    for name, minor in {"ctl": 255, "0": 0, "1": 1}.items():
        host.node(f"/dev/nvidia{name}", 195, minor, mode=number, gid=44)


def nvlink5(host):
    """A Blackwell board, whose switches show only as the adapter that manages them."""
    gpus(host, 8)
    fabric_manager(host)
    adapter = "/sys/bus/pci/devices/0000:90:00.0"
    system.write(host, {f"{adapter}/vendor": "0x15b3\n", f"{adapter}/vpd": "SMDL=SW_MNG"})
    host.link(f"{adapter}/driver", "../../../bus/pci/drivers/mlx5_core")
    host.program("/opt/nvidia/nvlsm/sbin/nvlsm")
    system.append(host, {"/proc/modules": "mlx5_ib 16384 0 - Live 0x0\n"})
