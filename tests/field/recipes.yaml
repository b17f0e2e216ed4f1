# Working hosts, as public recipes build them. See README.md.

- source: https://github.com/aws/amazon-ecs-ami
  name: ECS, whose service installs the module at boot, with Fabric Manager on every machine
  host:
    - fabric_manager
    - services: {nvidia-kmod-load.service: /etc/ecs/nvidia-kmod-load.sh}
    - write: {/var/lib/dkms-archive/nvidia-open/modules.tar.gz: ""}
    - programs: [/etc/docker-runtimes.d/nvidia, /usr/bin/nvidia-uninstall]

- source: https://github.com/GoogleCloudPlatform/compute-gpu-installation
  name: Compute Engine's installer, which uses the .run file and installs no engine
  host:
    - no_engines
    - no_toolkit
    - runfile
    - services: {nvidia-persistenced.service: /usr/bin/nvidia-persistenced --user nvidia-persistenced}
    - write: {/usr/lib/firmware/nvidia/$DRIVER/gsp_ga10x.bin: x, /etc/ld.so.conf.d/cuda.conf: /usr/local/cuda/lib64}
    - linker_cache: [$LIBRARIES/libcuda.so.1, $LIBRARIES/libnvidia-ml.so.1]

- source: https://github.com/oracle-quickstart/oci-hpc-images
  name: Oracle's HPC image on an HGX board
  host:
    - nvswitch
    - fabric_manager
    - daemons: [/usr/bin/nv-fabricmanager]
    - write: {/etc/systemd/system/nvidia-persistenced.service.d/override.conf: "[Service]\nExecStart=\nExecStart=/usr/bin/nvidia-persistenced --user root --persistence-mode --verbose\n"}

- source: https://github.com/kubernetes-sigs/image-builder
  name: Cluster API's image, with the vGPU guest's .run file under DKMS
  rightly_warns: [driver.persistence]
  host:
    - runfile
    - proprietary
    - link: {/var/lib/dkms/nvidia/$DRIVER/source: /usr/src/nvidia-$DRIVER}
    - services: {nvidia-gridd.service: /usr/bin/nvidia-gridd}
    - write: {/var/log/nvidia-installer.log: "-> Kernel module compilation complete.\n-> Installation is now complete.\n"}

- source: https://github.com/NVIDIA/ansible-role-nvidia-docker
  name: NVIDIA's Ansible role, which makes nvidia Docker's default runtime
  host: [default_to_nvidia, programs: [/usr/local/bin/nvidia-docker]]

- source: https://github.com/awslabs/amazon-eks-ami
  name: EKS, where nodeadm starts containerd and the kubelet, and a service writes the module's options
  joins: kubernetes
  rightly_warns: [kubernetes.gpus-isolated]
  host:
    - node
    - network: aws-cni
    - containerd_default: nvidia
    - disabled: containerd.service
    - disabled: kubelet.service
    - remove: [/proc/sys/net/bridge]
    - fabric_manager
    - services: {nodeadm-run.service: /usr/bin/nodeadm init}
    - programs: [/usr/bin/nvidia-uninstall]
    - write: {/etc/initramfs-tools/modules: nvidia}
    - write_at_boot: {/etc/modprobe.d/40-eks-nvidia-openrm.conf: "options nvidia NVreg_EnableMSI=1\n"}

- source: https://github.com/awslabs/amazon-eks-ami
  name: EKS's image before its first boot, with the module still in an archive
  is_image: true
  rightly_warns: [boot.next-kernel-has-driver]
  host:
    - no_docker
    - no_module
    - services: {nvidia-kmod-load.service: /etc/eks/nvidia-kmod-load.sh}
    - write: {/var/lib/dkms-archive/nvidia-open/modules.tar.gz: ""}
    - remove: [/proc, /sys, /run, /dev]

- source: https://github.com/Azure/AgentBaker
  name: AKS, with the kubelet in /opt/bin and a second handler for untrusted pods
  joins: kubernetes
  rightly_warns: [cgroup.driver-agrees, driver.persistence, kubernetes.gpus-isolated]
  host:
    - node
    - network: azure-vnet
    - runfile
    - remove: [/usr/bin/kubelet, /usr/lib/systemd/system/kubelet.service.d]
    - packages: {kubelet: null}
    - programs: [/opt/bin/kubelet]
    - services:
        kubelet.service: /opt/bin/kubelet --cgroup-driver=systemd --container-runtime-endpoint=unix:///run/containerd/containerd.sock
        nvidia-modprobe.service: /bin/sh -c "nvidia-modprobe -u -c0"
    - containerd_config: |
        version = 2
        [plugins."io.containerd.grpc.v1.cri".containerd]
        default_runtime_name = "nvidia-container-runtime"
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia-container-runtime]
        runtime_type = "io.containerd.runc.v2"
        options = { SystemdCgroup = true, BinaryName = "/usr/bin/nvidia-container-runtime" }
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.untrusted]
        runtime_type = "io.containerd.runc.v2"
        options = { BinaryName = "/usr/bin/nvidia-container-runtime" }

- source: https://github.com/Azure/azhpc-images
  name: Azure's HPC image, with Moby's packages, profiling open to users and peer memory
  host:
    - nvswitch
    - gpus: 8
    - fabric_manager
    - daemons: [/usr/bin/nv-fabricmanager]
    - packages: {docker.io: null, containerd: null, moby-engine: 26.1.5-ubuntu22.04u1, moby-containerd: 1.7.24-ubuntu22.04u1}
    - append: {/proc/modules: "nvidia_peermem 16384 0 - Live 0x0\n"}
    - write:
        /etc/modules-load.d/nvidia-peermem.conf: "nvidia_peermem\n"
        /etc/modprobe.d/nvprofiling.conf: "options nvidia NVreg_RestrictProfilingToAdminUsers=0\n"

- source: https://github.com/NVIDIA/deepops
  name: a DGX B200 under Slurm, whose switches are managed over InfiniBand
  joins: slurm
  host:
    - gpus: 8
    - fabric_manager
    - daemons: [/usr/bin/nv-fabricmanager, /opt/nvidia/nvlsm/sbin/nvlsm]
    - programs: [/opt/nvidia/nvlsm/sbin/nvlsm]
    - append: {/proc/modules: "mlx5_ib 16384 0 - Live 0x0\nib_umad 16384 0 - Live 0x0\n"}
    - link: {"/sys/bus/pci/devices/0000:90:00.0/driver": ../../../bus/pci/drivers/mlx5_core}
    - slurmd
    - write:
        "/sys/bus/pci/devices/0000:90:00.0/vendor": "0x15b3\n"
        "/sys/bus/pci/devices/0000:90:00.0/vpd": SMDL=SW_MNG
        /etc/slurm/slurm.conf: "TaskPlugin=affinity,cgroup\nGresTypes=gpu\nNodeName=gpu01 Gres=gpu:8\n"
        /etc/slurm/gres.conf: "AutoDetect=nvml\n"

- source: https://github.com/NVIDIA/cloud-native-stack
  name: kubeadm with the GPU Operator's driver and toolkit, and a stray quote in the kubelet's flags
  joins: kubernetes
  host:
    - node
    - driver_container
    - operator_toolkit: /run/nvidia/driver
    - write: {/etc/default/kubelet: "KUBELET_EXTRA_ARGS=--serialize-image-pulls=true\"\n"}

- source: https://github.com/k3s-io/docs
  name: k3s, whose pods name the RuntimeClass, with Fabric Manager and no NVSwitch
  joins: kubernetes
  host: [ready_to_join, k3s, fabric_manager, stopped: nvidia-fabricmanager.service]

- source: https://github.com/canonical/nvidia-graphics-drivers
  name: Ubuntu's server, with signed modules, no nvidia-modprobe, and a daemon that udev starts
  rightly_warns: [driver.persistence]
  host:
    - secure_boot: Canonical Ltd. Kernel Module Signing
    - remove: [/usr/bin/nvidia-modprobe]
    - programs: [/usr/sbin/ub-device-create]
    - services: {nvidia-persistenced.service: /usr/bin/nvidia-persistenced --no-persistence-mode}
    - disabled: nvidia-persistenced.service
    - report: {persistence_mode: Disabled}
    - write: {/usr/lib/udev/rules.d/71-nvidia.rules: 'ACTION=="add", DEVPATH=="/bus/pci/drivers/nvidia", RUN+="/sbin/ub-device-create"'}

- source: https://github.com/canonical/nvidia-graphics-drivers
  name: Ubuntu's workstation, with a GeForce, its audio function and a swap file
  host:
    - device_id: "0x2216"
    - link: {"/sys/bus/pci/devices/0000:00:06.1/driver": ../../../bus/pci/drivers/snd_hda_intel}
    - write:
        "/sys/bus/pci/devices/0000:00:06.1/vendor": "0x10de\n"
        "/sys/bus/pci/devices/0000:00:06.1/device": "0x1aef\n"
        "/sys/bus/pci/devices/0000:00:06.1/class": "0x040300\n"
        /etc/modprobe.d/nvidia-graphics-drivers-kms.conf: "options nvidia_drm modeset=1\n"
        /proc/swaps: "Filename Type Size Used Priority\n/swap.img file 8388604 0 -2\n"
        /etc/fstab: "/swap.img none swap sw 0 0\n"

- source: https://github.com/aws/aws-parallelcluster-cookbook
  name: ParallelCluster, with Slurm in /opt/slurm and the persistence daemon in a unit of its own
  joins: slurm
  rightly_warns: [slurm.devices-constrained]
  host:
    - no_engines
    - no_toolkit
    - runfile
    - slurmd_at: /opt/slurm/sbin/slurmd -N gpu-st-p5-1
    - services: {parallelcluster_nvidia.service: /usr/bin/nvidia-persistenced --user root}
    - write:
        /opt/slurm/etc/slurm.conf: "TaskPlugin=task/cgroup\nGresTypes=gpu\ninclude nodes.conf\n"
        /opt/slurm/etc/nodes.conf: "NodeName=gpu-st-p5-[1-2] State=CLOUD Gres=gpu:h100:2\n"
        /opt/slurm/etc/gres.conf: "NodeName=gpu-st-p5-[1-2] Name=gpu Type=h100 File=/dev/nvidia[0-1]\n"
        /opt/slurm/etc/cgroup.conf: "ConstrainCores=yes\n"

- source: https://github.com/stackhpc/ansible-slurm-appliance
  name: a Slurm node with the controller's files, Apptainer, Podman and no toolkit
  joins: slurm
  host:
    - no_engines
    - no_toolkit
    - slurmd_at: /usr/sbin/slurmd --conf-server control
    - packages: {podman: 5.6.0-1}
    - commands: {podman-version: podman version 5.6.0}
    - programs: [/usr/bin/podman, /usr/bin/crun, /usr/bin/conmon, /usr/bin/apptainer]
    - link: {/run/slurm/conf: /var/spool/slurmd/conf-cache}
    - write:
        /proc/sys/user/max_user_namespaces: "63000\n"
        /var/spool/slurmd/conf-cache/slurm.conf: "TaskPlugin=task/cgroup\nGresTypes=gpu\nNodeName=gpu[01-02] Gres=gpu:H100:2\n"
        /var/spool/slurmd/conf-cache/gres.conf: "AutoDetect=off\nNodeName=gpu[01-02] AutoDetect=nvml Name=gpu Type=H100\n"
        /var/spool/slurmd/conf-cache/cgroup.conf: "ConstrainDevices=yes\n"

- source: https://github.com/aws-samples/awsome-distributed-training
  name: HyperPod, with enroot's folders on a local disk and its cache on Lustre
  host:
    - enroot
    - folders: {/opt/nvme/tmp: "1777", /fsx/enroot: "1777"}
    - mounts: [fs@tcp:/a /fsx lustre rw, /dev/nvme1n1 /opt/nvme ext4 rw]
    - write: {/etc/enroot/enroot.conf: "ENROOT_RUNTIME_PATH /opt/nvme/tmp/user-$(id -u)\nENROOT_CACHE_PATH /fsx/enroot\nENROOT_TEMP_PATH /opt/nvme/tmp\n"}

- source: https://github.com/ComputeCanada/puppet-magic_castle
  name: Magic Castle, with links to the libraries in a second folder and no engine
  host:
    - no_engines
    - no_toolkit
    - slurm
    - link: {$LIBRARIES/nvidia/all/libcuda.so.1: $LIBRARIES/libcuda.so.1, $LIBRARIES/nvidia/all/libnvidia-fbc.so.1: $LIBRARIES/libnvidia-fbc.so.1}
    - linker_cache: [$LIBRARIES/libcuda.so.1, $LIBRARIES/libnvidia-ml.so.1]

- source: https://github.com/deckhouse/deckhouse/pull/22142
  name: Deckhouse, which sets BPF hardening to 1
  host: [write: {/etc/sysctl.d/99-nvidia.conf: net.core.bpf_jit_harden=1, /proc/sys/net/core/bpf_jit_harden: "1\n"}]

- source: https://github.com/GoogleCloudPlatform/slurm-gcp
  name: Slurm on Google Cloud, built into /usr/local, with the controller's files
  joins: slurm
  host:
    - no_engines
    - no_toolkit
    - runfile
    - services:
        nvidia-persistenced.service: /usr/bin/nvidia-persistenced --verbose
    - slurmd_at: /usr/local/sbin/slurmd --conf-server=controller:6820-6830
    - link: {/run/slurm/conf: /var/spool/slurmd/conf-cache}
    - write:
        /etc/systemd/system/slurmd.service.d/overrides.conf: "[Service]\nLimitNOFILE=infinity\nRestart=on-failure\n"
        /var/spool/slurmd/conf-cache/slurm.conf: "ProctrackType=proctrack/cgroup\nTaskPlugin=task/affinity,task/cgroup\nAuthType=auth/munge\nSlurmdSpoolDir=/var/spool/slurmd\ninclude cloud.conf\n"
        /var/spool/slurmd/conf-cache/cloud.conf: "GresTypes=gpu\nSlurmctldParameters=cloud_dns,enable_configless\nNodeName=DEFAULT State=UNKNOWN CPUs=16 Gres=gpu:2\nNodeName=gpu[01-08] State=CLOUD\n"
        /var/spool/slurmd/conf-cache/gres.conf: "NodeName=gpu[01-08] Name=gpu File=/dev/nvidia[0-1]\n"
        /var/spool/slurmd/conf-cache/cgroup.conf: "ConstrainCores=yes\nConstrainDevices=yes\n"
        /etc/slurm/plugstack.conf: "required /usr/local/lib/slurm/spank_pyxis.so\n"
        /usr/local/lib/slurm/spank_pyxis.so: ""
        /usr/local/lib/slurm/gpu_generic.so: ""
        /usr/local/lib/slurm/gres_gpu.so: ""
        /usr/local/lib/slurm/cgroup_v2.so: ""

- source: https://github.com/dstackai/dstack
  name: dstack, whose Fabric Manager fails on a machine with no NVSwitch
  rightly_warns: [fabric.manager-needed]
  host:
    - fabric_manager
    - failed: {nvidia-fabricmanager.service: ["request to query NVSwitch device information from NVSwitch driver failed with error:WARNING Nothing to do [NV_WARN_NOTHING_TO_DO]"]}
    - write:
        /etc/docker/daemon.json: '{"log-driver": "json-file", "exec-opts": ["native.cgroupdriver=cgroupfs"], "runtimes": {"nvidia": {"args": [], "path": "nvidia-container-runtime"}}}'
        /etc/containerd/config.toml: 'disabled_plugins = ["cri"]'
        /etc/apt/apt.conf.d/20auto-upgrades: 'APT::Periodic::Unattended-Upgrade "1";'
        /etc/apt/apt.conf.d/99-disable-periodic: 'APT::Periodic::Enable "0";'
        /etc/apt/preferences.d/nvidia-driver-pin: "Package: *nvidia* libcuda*\nPin: version 580*\nPin-Priority: 1000\n"
    - probes: {containerd-cri: {served: false}}
    - docker_info: {CgroupDriver: cgroupfs, Runtimes: {runc: {path: runc}, nvidia: {path: nvidia-container-runtime}}}

- source: https://github.com/mesosphere/konvoy-image-builder
  name: Konvoy, whose persistence unit runs a script, with containerd's retired tables left empty
  joins: kubernetes
  host:
    - node
    - runfile
    - operator_toolkit: /
    - programs: [/opt/dkp/nvidia/nvidia-persistenced.sh]
    - services: {nvidia-persistenced.service: "/opt/dkp/nvidia/nvidia-persistenced.sh\nType=oneshot\nRemainAfterExit=true"}
    - containerd_config: |
        version = 2
        imports = ["/etc/containerd/conf.d/*.toml"]
        [plugins."io.containerd.grpc.v1.cri".containerd]
        default_runtime_name = "nvidia"
        default_runtime = { runtime_type = "", runtime_engine = "" }
        untrusted_workload_runtime = { runtime_type = "", runtime_engine = "" }
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = { SystemdCgroup = true }
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
        runtime_type = "io.containerd.runc.v2"
        options = { SystemdCgroup = true, BinaryName = "$OPERATOR/nvidia-container-runtime" }
        [plugins."io.containerd.runtime.v1.linux"]
        shim = "containerd-shim"

- source: https://github.com/NVIDIA/holodeck
  name: Holodeck, with CRI-O's own package and a kubelet in /usr/local
  rightly_warns: [kubernetes.gpus-isolated]
  host:
    - crio: |
        [crio.runtime]
        default_runtime = "nvidia"
        [crio.runtime.runtimes.nvidia]
        runtime_path = "/usr/bin/nvidia-container-runtime"
        runtime_type = "oci"
        runtime_root = "/run/crun"
        monitor_path = "/usr/libexec/crio/conmon"
    - link: {/usr/bin/crun: /usr/libexec/crio/crun, /usr/bin/conmon: /usr/libexec/crio/conmon}
    - programs: [/usr/local/bin/kubelet]
    - remove: [/usr/bin/kubelet]
    - write: {/etc/systemd/system/kubelet.service.d/10-kubeadm.conf: "[Service]\nEnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\nExecStart=\nExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS\n"}

- source: https://github.com/pytorch/test-infra
  name: PyTorch's runner, with no daemon.json and a persistence daemon that was started by hand
  rightly_warns: [driver.persistence]
  host:
    - runfile
    - remove: [/etc/docker/daemon.json, /etc/modules-load.d/nvidia.conf]
    - docker_info: {Runtimes: {runc: {path: runc}}}

- source: https://github.com/ComputeCanada/puppet-magic_castle
  name: Magic Castle with MIG, where Slurm counts each device and each whole GPU
  joins: slurm
  host:
    - no_engines
    - no_toolkit
    - slurmd
    - mig: [-i 0 -mig 1, "mig -i 0 -cgi 3g.40gb,3g.40gb -C"]
    - write:
        /etc/slurm/gres.conf: "AutoDetect=nvml\n"
        /etc/slurm/slurm.conf: "GresTypes=gpu\nTaskPlugin=task/cgroup\nNodeName=gpu01 Gres=gpu:3g.40gb:2,gpu:h100:1\n"

- source: https://github.com/Azure/cyclecloud-slurm
  name: CycleCloud, with enroot on a scratch disk, scripts by pattern and a line with no sockets
  joins: slurm
  host:
    - slurmd
    - enroot
    - mounts: [/dev/md0 /nvme xfs rw]
    - folders: {/nvme/enroot/enroot-run: "777", /nvme/enroot/enroot-data: "777"}
    - write:
        /etc/enroot/enroot.conf: "ENROOT_RUNTIME_PATH /nvme/enroot/enroot-run/user-$(id -u)\nENROOT_DATA_PATH /nvme/enroot/enroot-data/user-$(id -u)\n"
        /etc/slurm/slurm.conf: "TaskPlugin=task/affinity,task/cgroup\nGresTypes=gpu\nPrologSlurmctld=/opt/azurehpc/slurm/prolog.sh\nProlog=/etc/slurm/prolog.d/*\nInclude azure.conf\n"
        /etc/slurm/azure.conf: "Nodename=gpu[01-08] Feature=cloud STATE=CLOUD CPUs=16 ThreadsPerCore=1 RealMemory=1000 Gres=gpu:2\n"
        /etc/slurm/gres.conf: "Nodename=gpu[01-08] Name=gpu Count=2 File=/dev/nvidia[0-1]\n"
        /etc/slurm/plugstack.conf: "required /opt/pyxis/spank_pyxis.so runtime_path=/nvme/enroot/enroot-runtime\n"
        /opt/pyxis/spank_pyxis.so: ""

- source: https://github.com/oracle-quickstart/oci-hpc
  name: Oracle's cluster, whose slurmd counts each NUMA node as a socket
  joins: slurm
  host:
    - slurmd
    - write:
        /sys/devices/system/cpu/cpu0/topology/core_siblings_list: "0-31,64-95\n"
        /etc/slurm/slurm.conf: "TaskPlugin=task/affinity,task/cgroup\nGresTypes=gpu\nSlurmdParameters=numa_node_as_socket\nNodeName=gpu[01-08] Boards=1 SocketsPerBoard=2 CoresPerSocket=32 ThreadsPerCore=2 State=CLOUD Gres=gpu:H100:2\n"
        /etc/slurm/gres.conf: "AutoDetect=nvml\n"
        $LIBRARIES/slurm-wlm/gpu_nvidia.so: ""

- source: https://github.com/kubernetes/kops
  name: kOps, whose kubelet has its flags in /etc/sysconfig and evicts later than by default
  joins: kubernetes
  host:
    - node
    - remove: [/usr/bin/kubelet, /usr/lib/systemd/system/kubelet.service.d, /var/lib/kubelet/config.yaml, /var/lib/kubelet/kubeadm-flags.env]
    - programs: [/usr/local/bin/kubelet]
    - services: {kubelet.service: "/usr/local/bin/kubelet \"$DAEMON_ARGS\"\nEnvironmentFile=/etc/sysconfig/kubelet"}
    - write:
        /etc/sysconfig/kubelet: "DAEMON_ARGS=\"--cgroup-driver=systemd --eviction-hard=nodefs.available<10%,imagefs.available<10% --config=/var/lib/kubelet/kubelet.conf\"\nHOME=\"/root\"\n"
        /var/lib/kubelet/kubelet.conf: "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ncontainerRuntimeEndpoint: unix:///run/containerd/containerd.sock\n"
    - probes: {engine-disks: {/var/lib/containerd: {mount: /, bytes: 128000000000, free_bytes: 16000000000, inodes: 0, free_inodes: 0, read_only: false}}}

- source: https://github.com/GoogleCloudDataproc/initialization-actions
  name: Dataproc, with self-signed modules from source, the .run file's libraries and exclusive GPUs
  rightly_warns: [driver.persistence]
  host:
    - no_engines
    - no_toolkit
    - runfile
    - secure_boot: Cloud Dataproc Custom Image CA
    - report: {compute_mode: Exclusive_Process}

- source: https://github.com/NVIDIA/cloud-native-stack
  name: MicroK8s with the GPU Operator, whose template was edited to name the nvidia handler
  host:
    - no_engines
    - driver_container
    - operator_toolkit: /run/nvidia/driver
    - services: {snap.microk8s.daemon-containerd.service: /usr/bin/snap run microk8s.daemon-containerd, snap.microk8s.daemon-kubelite.service: /usr/bin/snap run microk8s.daemon-kubelite}
    - programs: [/usr/bin/snap]
    - daemons: [/snap/microk8s/current/kubelite]
    - write:
        /var/snap/microk8s/current/args/kubelet: "--container-runtime-endpoint=${SNAP_COMMON}/run/containerd.sock\n--fail-swap-on=false\n--eviction-hard=\"nodefs.available<1Gi\"\n"
        /var/snap/microk8s/current/args/containerd-template.toml: &microk8s |
          version = 2
          [plugins."io.containerd.grpc.v1.cri".containerd]
          default_runtime_name = "nvidia"
          [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
          runtime_type = "io.containerd.runc.v2"
          [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
          runtime_type = "io.containerd.runc.v2"
          options = { BinaryName = "$OPERATOR/nvidia-container-runtime" }
        /var/snap/microk8s/current/args/containerd.toml: *microk8s
    - probes: {microk8s-cri: {served: true, conditions: {RuntimeReady: true}, config: {containerd: {defaultRuntimeName: nvidia, runtimes: {runc: {runtimeType: io.containerd.runc.v2}, nvidia: {runtimeType: io.containerd.runc.v2, options: {BinaryName: $OPERATOR/nvidia-container-runtime}}}}}}}
