"""Stands in for docker, podman and ctr: runs a container's command as a process of this machine.

The process gets a LAB_ROOT with only the GPUs' nodes that it asked for. LAB_FAULT can be `refuses`,
`no-runtime`, `hangs`, `gives-all`, `gives-none` or `no-library`. Every call is logged.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

root, fault, words = Path(os.environ["LAB_ROOT"]), os.environ.get("LAB_FAULT"), sys.argv[1:]
line = " ".join(words)
# In one write, since several clients run at once.
with open(root / "etc/lab/client-calls", "ab", buffering=0) as log:
    log.write(f"{json.dumps([Path(sys.argv[0]).name, *words])}\n".encode())

if "import" in words:
    if fault == "refuses":
        sys.exit("write /var/lib/docker/tmp: no space left on device")
    with tarfile.open(words[-2]) as archive:
        # Debian 12's Python has no filters.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(root / "images" / words[-1])
elif "inspect" in words:
    if words[-1] != "cuda:12":
        sys.exit(f"Error: No such image: {words[-1]}")
    print("sha256:1")
elif "list" in words:
    print("docker.io/library/cuda:12")
elif "run" in words:
    if fault == "no-runtime":
        sys.exit('exec: "runc": executable file not found in $PATH')
    if fault == "hangs":
        time.sleep(600)
    asked = re.findall(r'(?:--gpus "?(?:device=)?|/gpu=|VISIBLE_DEVICES=)([\w,-]+)', line)
    names = {"gives-all": ["all"], "gives-none": []}.get(fault, ",".join(asked).split(","))
    texts = [path.read_text() for path in sorted(root.glob("proc/driver/nvidia/gpus/*/*"))]
    uuids = [re.search(r"GPU-[\w-]+", text)[0] for text in texts]
    given = [n for n, uuid in enumerate(uuids) if {"all", uuid, str(n)} & set(names)]
    if words[-1] == "-L":
        print("".join(f"GPU {n}: NVIDIA H100 (UUID: {uuids[n]})\n" for n in given))
        sys.exit()
    images = [root / "images" / word for word in words if word.startswith("localhost/")]
    image = images[0] if images else Path(words[words.index("--rootfs") + 1])
    with tempfile.TemporaryDirectory() as inside:
        Path(inside, "proc").symlink_to(root / "proc")
        Path(inside, "dev").mkdir()
        for node in ("ctl", "-uvm", *given):
            Path(inside, f"dev/nvidia{node}").touch()
        os.environ["LAB_ROOT"] = inside
        if fault == "no-library":
            Path(inside, "libcuda.so.1").touch()
            os.environ["LD_LIBRARY_PATH"] = inside
        arguments = words[words.index("/gpuready/program.py") + 1 :]
        sys.exit(
            subprocess.call([sys.executable, "-IS", image / "gpuready/program.py", *arguments])
        )
