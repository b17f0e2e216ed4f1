# Failures of Slurm, enroot and Apptainer. See ../README.md.

- source: https://github.com/NVIDIA/pyxis/issues/101
  cause: enroot is installed without nvidia-container-cli
  says: nvidia-container-cli
  host: [no_engines, no_toolkit, enroot]

- source: https://github.com/NVIDIA/enroot/issues/47
  cause: nothing has made /dev/nvidia-modeset
  says: nvidia-modeset
  host: [enroot, journal: {slurmstepd: ["error: pyxis:     nvidia-container-cli: mount error: stat failed: /dev/nvidia-modeset: no such file or directory"]}]

- source: https://github.com/apptainer/apptainer/issues/686
  cause: Apptainer has neither setuid nor user namespaces
  says: user namespace
  host:
    - programs: [/usr/bin/apptainer, /usr/libexec/apptainer/bin/starter]
    - write: {/etc/apptainer/apptainer.conf: "allow setuid = no\n", /proc/sys/user/max_user_namespaces: "0\n"}

- source: https://github.com/aws/aws-parallelcluster/issues/5295
  cause: slurmd started before the GPUs' nodes were made
  says: was not there when slurmd
  host: [failed: {slurmd.service: ["slurmd: error: Waiting for gres.conf file /dev/nvidia0", "slurmd: fatal: can't stat gres.conf file /dev/nvidia0: No such file or directory"]}]

- source: https://github.com/ArjunaCluster/ArjunaUsers/issues/46
  cause: slurmd's spool folder in /tmp is gone
  says: SlurmdSpoolDir
  host: [journal: {slurmstepd: ["error: execve(): /tmp/slurmd/job00089/slurm_script: No such file or directory"]}]

- source: https://github.com/NVIDIA/enroot/issues/201
  cause: AppArmor denies enroot a user namespace
  says: AppArmor denies enroot
  host: [enroot, write: {/proc/sys/kernel/apparmor_restrict_unprivileged_userns: "1\n"}]

- source: https://github.com/lyulyul/shine-cluster/issues/172
  cause: slurmd does not start, since a GPU no longer answers on the bus
  says: "$GPU1"
  host:
    - slurm
    - second_gpu_not_taken
    - failed: {slurmd.service: ["fatal: can't stat gres.conf file /dev/nvidia1: No such file or directory"]}

- source: https://github.com/BiBiServ/bibigrid/issues/726
  cause: the node has no gres.conf
  says: gres\.conf
  host: [slurm, remove: [/etc/slurm/gres.conf]]

- source: https://github.com/NVIDIA/pyxis/issues/87
  cause: enroot's folders are on NFS
  says: NFS|nfs
  host:
    - enroot
    - write: {/etc/enroot/enroot.conf: "ENROOT_TEMP_PATH /home/enroot\n", /proc/1/mounts: "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0\nhead:/home /home nfs rw 0 0\n"}
    - journal: {slurmstepd: ["error: pyxis:     enroot-aufs2ovlfs: failed to create opaque ovlfs whiteout: /home/enroot/1/a: Not supported"]}

- source: https://github.com/NVIDIA/enroot/issues/140
  cause: root is squashed on the NFS folder that a job mounts
  says: failed to mount|squash
  host: [enroot, journal: {slurmstepd: ["error: pyxis:     enroot-mount: failed to mount: /home/wjy/coco2017 at /tmp/enroot-data/user-0/pyxis_a/data: Permission denied"]}]

- source: https://github.com/awslabs/awsome-distributed-ai/issues/141
  cause: users may not create enroot's data folder
  says: enroot's folders
  host: [enroot, journal: {slurmd: ["spank-epilog: error: pyxis:     mkdir: cannot create directory '/opt/dlami/nvme/tmp/enroot/data': Permission denied"]}]

- source: https://github.com/openhpc/ohpc/issues/1910
  cause: gres.conf asks for NVML, and Slurm was built without it
  says: gpu_nvml\.so
  host:
    - slurm
    - write:
        /etc/slurm/gres.conf: "AutoDetect=nvml\n"
        $LIBRARIES/slurm-wlm/gpu_generic.so: ""
        $LIBRARIES/slurm-wlm/gres_gpu.so: ""

- source: https://github.com/apptainer/singularity/issues/1441
  cause: nothing loads nvidia_uvm before a Singularity job
  says: nvidia.uvm
  host:
    - no_engines
    - no_toolkit
    - slurmd
    - programs: [/usr/bin/singularity, /usr/libexec/singularity/bin/starter-suid]
    - write: {/proc/modules: "nvidia 14495744 1 - Live 0x0\n", /proc/sys/user/max_user_namespaces: "63000\n"}
    - remove: [/dev/nvidia-uvm*, /etc/modules-load.d/nvidia.conf]

- source: https://github.com/ComputeCanada/puppet-magic_castle/issues/361
  cause: slurm.conf promises more MIG devices than the node has
  says: (?s)(?=.*\b4\b)(?=.*\b3\b).*(slurm\.conf|Gres)
  host:
    - no_engines
    - slurmd
    - mig: [-i 0 -mig 1, -i 1 -mig 1, "mig -i 0 -cgi 3g.40gb,3g.40gb -C", mig -i 1 -cgi 3g.40gb -C]
    - write:
        /etc/slurm/gres.conf: "AutoDetect=nvml\n"
        /etc/slurm/slurm.conf: "GresTypes=gpu\nTaskPlugin=task/cgroup\nNodeName=gpu01 CPUs=16 Gres=gpu:3g.40gb:4\n"

- source: https://github.com/ComputeCanada/puppet-magic_castle/issues/27
  cause: gres.conf has two records without files
  says: (?i)duplicate
  host:
    - no_engines
    - slurmd
    - write: {/etc/slurm/gres.conf: "AutoDetect=nvml\nName=gpu\nName=gpu\n"}
    - failed: {slurmd.service: ["fatal: gres.conf duplicate records for gpu"]}

- source: https://github.com/SergioMEV/slurm-for-dummies/issues/12
  cause: Slurm was built without its plug-in for cgroup v2
  says: cgroup.v2
  host:
    - no_engines
    - slurmd
    - remove: [$LIBRARIES/slurm-wlm/cgroup_v2.so]
    - failed: {slurmd.service: ["slurmd: error: Couldn't find the specified plugin name for cgroup/v2 looking at all files", "slurmd: error: cannot find cgroup plugin for cgroup/v2", "slurmd: error: slurmd initialization failed"]}

- source: https://github.com/NVIDIA/pyxis/issues/138
  cause: nothing makes the folders that enroot.conf names
  says: /run/enroot|/raid
  host:
    - no_engines
    - slurmd
    - enroot
    - write: {/etc/enroot/enroot.conf: "ENROOT_RUNTIME_PATH /run/enroot/user-$(id -u)\nENROOT_CACHE_PATH /raid/enroot-cache/group-$(id -g)\n"}
    - slurmd_log: ["error: pyxis:     mkdir: cannot create directory '/raid': Permission denied", "error: pyxis:     mkdir: cannot create directory '/run/enroot': Permission denied"]

- source: https://github.com/NVIDIA/pyxis/issues/62
  cause: a job has no XDG_RUNTIME_DIR for enroot's default folder
  says: ENROOT_RUNTIME_PATH|/run/user/1000
  host:
    - no_engines
    - slurmd
    - enroot
    - slurmd_log: ["[3.0] error: pyxis:     mkdir: cannot create directory ‘/run/user/1000’: Permission denied"]

- source: https://github.com/NVIDIA/enroot/issues/63
  cause: enroot's data folder is on a disk that is mounted noexec
  says: noexec
  host:
    - no_engines
    - slurmd
    - enroot
    - write: {/etc/enroot/enroot.conf: "ENROOT_DATA_PATH /mnt/localdisk/enroot/user-$(id -u)\n"}
    - folders: {/mnt/localdisk/enroot: "1777"}
    - mounts: ["/dev/nvme0n1 /mnt/localdisk xfs rw,nosuid,nodev,noexec"]
    - slurmd_log: ["[3.0] error: pyxis:     enroot-switchroot: failed to execute: /bin/sh: Permission denied"]

- source: https://github.com/SlinkyProject/slurm-operator/issues/205
  cause: the cores near a GPU are only part of a socket, which Slurm refuses
  says: (?i)socket
  host:
    - slurmd
    - write:
        $LIBRARIES/slurm-wlm/gpu_nvidia.so: ""
        /sys/devices/system/cpu/cpu0/topology/core_siblings_list: "0-31\n"
        /etc/slurm/slurm.conf: "GresTypes=gpu\nTaskPlugin=task/cgroup\nNodeName=gpu01 Sockets=2 CoresPerSocket=32 ThreadsPerCore=1 Gres=gpu:2\n"
        /etc/slurm/gres.conf: "AutoDetect=nvml\n"

- source: https://github.com/apptainer/singularity/issues/3465
  cause: the kernel may not load squashfs, which Singularity's images are
  says: squashfs
  host:
    - programs: [/usr/bin/singularity]
    - setuid: /usr/libexec/singularity/bin/starter-suid
    - write: {/etc/modprobe.d/cis.conf: "install squashfs /bin/true\n", /proc/filesystems: "nodev\toverlay\n\text4\n", /proc/sys/user/max_user_namespaces: "63000\n"}

- source: https://github.com/NVIDIA/enroot/issues/141
  cause: enroot's helpers lack their capabilities
  says: \+caps|setcap
  host: [enroot, programs: [/usr/bin/enroot-aufs2ovlfs, /usr/bin/enroot-mksquashovlfs], probes: {enroot-helpers-without-capabilities: [/usr/bin/enroot-aufs2ovlfs]}]

- source: https://github.com/NVIDIA/deepops/issues/1195
  cause: gres.conf gives threads where Slurm wants cores
  says: names core 47
  host:
    - slurmd
    - write:
        /sys/devices/system/cpu/cpu0/topology/core_siblings_list: "0-31\n"
        /etc/slurm/slurm.conf: "GresTypes=gpu\nTaskPlugin=task/cgroup\nNodeName=gpu01 Sockets=2 CoresPerSocket=16 ThreadsPerCore=2 Gres=gpu:2\n"
        /etc/slurm/gres.conf: "Name=gpu File=/dev/nvidia0 CPUs=0-15,32-47\nName=gpu File=/dev/nvidia1 CPUs=16-31,48-63\n"

- source: https://github.com/crusoecloud/slurm/pull/13
  cause: slurmd looks for NVML under a name that the driver's packages no longer have
  says: libnvidia-ml\.so(?!\.)
  host:
    - slurmd
    - write: {/etc/slurm/gres.conf: "AutoDetect=nvml\n"}
    - slurmd_log: ["We were configured with nvml functionality, but that lib wasn't found on the system."]

- source: https://github.com/apptainer/apptainer/issues/2028
  cause: Apptainer 1.2 gives nvidia-container-cli Ubuntu's ldconfig, which is a script
  says: (?s)(?i:apptainer).*ldconfig
  missed: --nvccli is a flag of the job, and its error reaches no log
  host:
    - no_engines
    - packages: {apptainer: 1.2.5}
    - programs: [/usr/bin/apptainer, /usr/sbin/ldconfig.real]
    - write: {/proc/sys/user/max_user_namespaces: "63000\n", /etc/apptainer/apptainer.conf: "use nvidia-container-cli = no\n"}

- source: https://github.com/apptainer/apptainer/issues/1752
  cause: Apptainer's list of the driver's libraries lacks one that newer drivers need
  says: libnvidia-nvvm
  missed: nvliblist.conf is not judged
  host:
    - no_engines
    - packages: {apptainer: 1.2.4}
    - programs: [/usr/bin/apptainer]
    - write:
        /proc/sys/user/max_user_namespaces: "63000\n"
        $LIBRARIES/libnvidia-nvvm.so.$DRIVER: ELF
        /etc/apptainer/nvliblist.conf: "nvidia-smi\nlibcuda.so\nlibnvidia-ml.so\nlibnvidia-opencl.so\nlibnvidia-compiler.so\nlibnvidia-ptxjitcompiler.so\n"

- source: https://github.com/NVIDIA/pyxis/issues/42
  cause: the kernel is too old for Pyxis's seccomp filter
  says: (?s)kernel.*seccomp|seccomp.*kernel
  host:
    - slurmd
    - enroot
    - slurmd_log: ["[3.0] error: pyxis: seccomp filter failed: Function not implemented", "[3.0] error: spank: required plugin spank_pyxis.so: task_init() failed with rc=-1"]
