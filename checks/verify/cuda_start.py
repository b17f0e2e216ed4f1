"""The sign of a working CUDA that an audit can take without touching a GPU."""

from gpuready.checks.driver.gpus import last_words
from gpuready.collector.cuda_start import LIBRARY, PROBE
from gpuready.evidence.snapshot import Command, Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, unknown
from gpuready.model.hardware.gpus import smi_report
from gpuready.policy.host import HostPolicy

_NO_DEVICE = 100
_FIXES = {
    3: "# With the open module, nvidia_uvm's HMM support is a known cause. Add this, and reboot:\n"
    "echo 'options nvidia_uvm uvm_disable_hmm=1' >/etc/modprobe.d/nvidia-uvm-hmm.conf",
    34: "ldconfig -p | grep libcuda  # take the CUDA toolkit's stubs off the loader's path",
    802: "systemctl status nvidia-fabricmanager  # CUDA waits for the NVLink fabric",
    803: "ldconfig -p | grep libcuda  # it must have the loaded module's version",
    804: "ldconfig -p | grep libcuda  # take cuda-compat's copy off the loader's path",
    999: "# nvidia_uvm is in a bad state, as after a suspend. It unloads only if nothing uses it:\n"
    "modprobe -r nvidia_uvm && modprobe nvidia_uvm",
}


@check(
    id="driver.cuda-starts",
    severity="critical",
    why="nvidia-smi does not use libcuda or nvidia-uvm, so it answers on a host where no CUDA"
    " program can start.",
    fix="dmesg | grep -E 'NVRM|nvidia-uvm'  # if that explains nothing, drain the host and reboot",
    requires=[
        "driver.answers",
        "driver.libraries-found",
        "nodes.numbers",
        "fabric.manager-running",
    ],
)
def cuda_starts(host: Snapshot, policy: HostPolicy) -> Verdict:
    """libcuda loads and, where nvidia-uvm is loaded, starts."""
    host.require_live("starting CUDA")
    if PROBE not in host.probes:
        return skipped("the snapshot is from a release that did not try it")
    if (data := host.probe(PROBE)) is None:
        return skipped("nvidia-smi lists no GPU")
    tried = Command.model_validate(data)
    if tried.status == "timed-out":
        return failed(
            "CUDA did not start within the time limit",
            f"{cuda_starts.fix}\n# A GPU without persistence can be slow: raise --time-limit.",
        )
    if (tried.exit or 0) < 0:
        return failed(f"{LIBRARY} crashed as it started (signal {-(tried.exit or 0)})")
    stage, _, said = tried.stdout.strip().rpartition("\n")[2].partition(" ")
    if stage == "unloadable":
        reinstall = "Reinstall the driver's package that has libcuda, then run ldconfig."
        return failed(f"{LIBRARY} cannot be loaded: {said}", reinstall)
    if stage == "loaded":
        return passed(f"{LIBRARY} loads; starting it would load nvidia-uvm")
    if stage != "started":
        return unknown(f"the attempt to start CUDA {tried.complaint}")
    code, _, name = said.partition(" ")
    if int(code) == _NO_DEVICE and _has_mig(host):
        return skipped("with MIG on, CUDA needs an instance and its device nodes")
    if int(code):
        message = f"cuInit gave {name or 'an error'} ({code})"
        return failed(message, _FIXES.get(int(code), ""), last_words(host))
    return passed("CUDA starts")


def _has_mig(host: Snapshot) -> bool:
    return any(gpu.text("mig_mode/current_mig") == "Enabled" for gpu in smi_report(host).gpus)
