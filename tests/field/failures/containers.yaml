# Failures of the toolkit and the engines. See ../README.md.

- source: https://github.com/coder/docs/pull/369
  cause: the quota of kernel keys is used up
  says: kernel key
  host: [journal: {dockerd: ["OCI runtime create failed: join session keyring: create session key: disk quota exceeded: unknown"]}]

- source: https://github.com/NVIDIA/nvidia-container-runtime/issues/16
  cause: the runtime is added both by a flag and in daemon.json
  says: (?i)both.*(flag|command line)|--add-runtime
  host:
    - write: {/etc/systemd/system/docker.service.d/override.conf: "[Service]\nExecStart=\nExecStart=/usr/sbin/dockerd --host=fd:// --add-runtime=nvidia=/usr/bin/nvidia-container-runtime\n"}
    - failed: {docker.service: ["unable to configure the Docker daemon with file /etc/docker/daemon.json: the following directives are specified both as a flag and in the configuration file: runtimes"]}

- source: https://github.com/docker/for-linux/issues/162
  cause: the new kernel lacks the module of Docker's storage driver
  says: storage driver
  host: [failed: {docker.service: ["Error starting daemon: error initializing graphdriver: driver not supported"]}]

- source: https://github.com/NVIDIA/nvidia-docker/issues/661
  cause: dockerd was upgraded and not restarted
  says: old one still runs
  host: [journal: {dockerd: ['running prestart hook 0 caused "fork/exec /usr/bin/dockerd (deleted): no such file or directory"']}]

- source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/169
  cause: the driver was replaced under a running dockerd
  says: loaded again
  host: [journal: {dockerd: ["nvidia-container-cli: mount error: mount operation failed: /var/lib/docker/overlay2/3070/merged/proc/driver/nvidia/params/version/registry: no such file or directory: unknown"]}]

- source: https://github.com/theroyallab/tabbyAPI/issues/324
  cause: the driver is older than the image requires
  says: needs CUDA 13.2
  host:
    - write_now: {/var/lib/docker/containers/ab/config.v2.json: '{"Name": "/api", "State": {"Error": "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.2"}}'}

- source: https://github.com/cncf-tags/container-device-interface/issues/239
  cause: toolkit 1.17.0 has a fault in its CDI hook
  says: 1\.17\.0.*hook
  host: [toolkit: 1.17.0, cdi_spec]

- source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/1099
  cause: toolkit 1.17.7 cannot run ldconfig
  says: 1\.17\.7.*ldconfig
  host: [toolkit: 1.17.7]

- source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/106
  cause: the hook of toolkit 1.14.0 ignores config.toml
  says: 1\.14\.0.*ignores
  host: [toolkit: 1.14.0]

- source: https://github.com/ublue-os/aurora/issues/1338
  cause: an update dropped the toolkit
  says: (?i)toolkit is not installed|nvidia-container-runtime
  host: [no_toolkit, journal: {dockerd: ['could not select device driver "" with capabilities: [[gpu]]']}]

- source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/885
  cause: the CDI spec names a node that has gone
  says: renderD129
  host: [cdi_spec_with: {deviceNodes: [path: /dev/dri/renderD129]}]

- source: https://github.com/jordanhubbard/mac/pull/279
  cause: the CDI spec mounts the socket of a persistence daemon that has ended
  says: nvidia-persistenced/socket
  host:
    - stopped: nvidia-persistenced.service
    - write: {/run/nvidia-persistenced/socket: ""}
    - cdi_spec_with: {mounts: [{hostPath: /run/nvidia-persistenced/socket, containerPath: /run/nvidia-persistenced/socket}]}
    - journal: {dockerd: ['runc create failed: unable to start container process: error during container init: error mounting \"/run/nvidia-persistenced/socket\" to rootfs at \"/run/nvidia-persistenced/socket\": no such file or directory']}

- source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/1611
  cause: nvidia-cdi-refresh ran before the driver was loaded
  says: (?s)nvidia-cdi-refresh.*driver
  host:
    - failed: {nvidia-cdi-refresh.service: ['level=error msg="failed to generate CDI spec: failed to create device CDI specs: failed to initialize NVML: Driver Not Loaded"']}

- source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/556
  cause: a preloaded library breaks nvidia-container-cli
  says: ld\.so\.preload
  host:
    - packages: {icaclient: 24.2.0.65}
    - write: {/etc/ld.so.preload: "/usr/local/lib/AppProtection/libAppProtection.so\n", /usr/local/lib/AppProtection/libAppProtection.so: ELF}
    - journal: {dockerd: ["error running hook #0: stderr: Auto-detected mode as 'legacy'\\nnvidia-container-cli: initialization error: driver rpc error: failed to process request: unknown"]}

- source: https://github.com/NVIDIA/nvidia-docker/issues/657
  cause: the nodes belong to the group video, and the hook runs as nobody
  says: (?i)0?660|root:video|DeviceFileMode
  host: [node_mode: "0660", journal: {dockerd: ["nvidia-container-cli: initialization error: nvml error: insufficient permissions"]}]

- source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/1940
  cause: Podman 4.9 cannot read the spec of toolkit 1.19.1
  says: 0\.7\.0
  host:
    - no_engines
    - packages: {podman: 4.9.3+ds1-1}
    - commands: {podman-version: podman version 4.9.3}
    - programs: [/usr/bin/podman, /usr/bin/conmon, /usr/bin/crun]
    - write: {/run/cdi/nvidia.yaml: "cdiVersion: 0.7.0\nkind: nvidia.com/gpu\ndevices:\n- name: all\n  containerEdits:\n    additionalGids: [44]\n    deviceNodes: [{path: /dev/nvidia0}, {path: /dev/nvidia1}, {path: /dev/nvidiactl}, {path: /dev/nvidia-uvm}]\n"}

- source: https://github.com/pytorch/pytorch/issues/190132
  cause: a user's slice allows no GPU, and their rootless Docker runs inside it
  says: user-1009\.slice
  host:
    - write: {/etc/systemd/system/user-1009.slice.d/gpu.conf: "[Slice]\nDevicePolicy=closed\nDeviceAllow=/dev/nvidiactl rw\nDeviceAllow=/dev/nvidia-uvm rw\nDeviceAllow=/dev/nvidia8 rw\n"}

- source: https://github.com/NVIDIA/nvidia-docker/issues/1456
  cause: the host's ldconfig is the 32-bit one
  says: i386|32-bit
  host:
    - append: {/var/lib/dpkg/status: "\nPackage: libc-bin\nStatus: install ok installed\nArchitecture: i386\nVersion: 2.36-9\n"}
    - kernel: ['audit: type=1326 audit(1612349644.366:217): auid=4294967295 uid=0 gid=0 ses=4294967295 pid=16357 comm="6" exe="/sbin/ldconfig.real" sig=31 arch=40000003 syscall=45 compat=1 ip=0xf7ef7b47 code=0x0']
    - journal: {dockerd: ["nvidia-container-cli: ldcache error: process /sbin/ldconfig.real terminated with signal 31: unknown"]}

- source: https://github.com/podman-container-tools/podman/issues/17539
  cause: only root may read the CDI spec
  says: (?i)only root|0?600|chmod
  host:
    - no_engines
    - cdi_spec
    - packages: {podman: 5.4.2-1}
    - commands: {podman-version: podman version 5.4.2}
    - programs: [/usr/bin/podman, /usr/bin/conmon, /usr/bin/crun]
    - modes: {/etc/cdi/nvidia.yaml: "600"}

- source: https://github.com/NVIDIA/nvidia-docker/issues/552
  cause: the kernel was built without seccomp
  says: (?i)seccomp
  missed: seccomp in the kernel's configuration is not judged
  host:
    - write: {/boot/config-$KERNEL: "CONFIG_HAVE_ARCH_SECCOMP_FILTER=y\n# CONFIG_SECCOMP is not set\n"}
    - journal: {dockerd: ["nvidia-container-cli: ldcache error: process /sbin/ldconfig failed with error code: 1"]}

- source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/104
  cause: NVIDIA's runtime picks an old docker-runc that was left in /usr/local/bin
  says: docker-runc
  missed: which runc the toolkit picks is not judged
  host:
    - programs: [/usr/local/bin/docker-runc]
    - write: {/etc/nvidia-container-runtime/config.toml: "[nvidia-container-cli]\nldconfig = \"@/sbin/ldconfig\"\n[nvidia-container-runtime]\nmode = \"auto\"\nruntimes = [\"docker-runc\", \"runc\"]\n"}
    - journal: {dockerd: ["failed to create task for container: failed to create shim task: OCI runtime create failed: unable to retrieve OCI runtime error (open /run/containerd/io.containerd.runtime.v2.task/moby/1380/log.json: no such file or directory): nvidia-container-runtime did not terminate successfully: exit status 2: unknown"]}
