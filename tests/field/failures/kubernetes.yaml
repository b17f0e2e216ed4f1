# Failures of Kubernetes nodes. See ../README.md.

- source: https://github.com/NVIDIA/gpu-operator/issues/549
  cause: containerd has no nvidia runtime
  says: no nvidia handler|runtime nvidia
  host:
    - write: {/etc/containerd/config.toml: "version = 2\n"}
    - journal: {containerd: ['RunPodSandbox failed, error" error="failed to get sandbox runtime: no runtime for \"nvidia\" is configured"']}

- source: https://github.com/NVIDIA/k8s-device-plugin/issues/13
  cause: the device plugin's pod is not run by the nvidia runtime
  says: default runtime
  host:
    - write_now: {/var/log/pods/kube-system_nvidia-device-plugin-csjxw_1/plugin/12.log: "stderr F Failed to initialize NVML: could not load NVML library.\n"}

- source: https://github.com/rancher/rke2/issues/973
  cause: runc 1.0.0-rc93 hangs once a node has about a hundred pods
  says: runc 1\.0\.0.*hang
  host: [packages: {runc: 1.0.0~rc93-1}, commands: {runc-version: "runc version 1.0.0-rc93\n"}]

- source: https://github.com/clastix/yaki/issues/12
  cause: swap is back after a reboot
  says: swap
  host:
    - write: {/proc/swaps: "Filename Type Size Used Priority\n/swap.img file 8388604 0 -2\n", /etc/fstab: "/swap.img none swap sw 0 0\n"}
    - failed: {kubelet.service: ['"command failed" err="failed to run Kubelet: running with swap on is not supported"']}

- source: https://github.com/NVIDIA/gpu-operator/issues/441
  cause: root has used up its inotify instances
  says: max_user_instances is 128
  host: [write: {/proc/sys/fs/inotify/max_user_instances: "128\n"}, probes: {inotify-instances: 128}]

- source: https://github.com/rancher/rke2/issues/822
  cause: containerd's CRI plugin is disabled
  says: disabled_plugins
  host: [kubelet: "cgroupDriver: systemd\n", write: {/etc/containerd/config.toml: 'disabled_plugins = ["cri"]'}]

- source: https://github.com/k3s-io/k3s/issues/8754
  cause: k3s cannot render containerd's template once it finds the nvidia runtime
  says: can't evaluate field SystemdCgroup
  host:
    - failed: {k3s.service: ['time="2023-11-01T10:03:02+01:00" level=fatal msg="template: compiled_template:119:21: executing compiled_template at <.SystemdCgroup>: can''t evaluate field SystemdCgroup in type templates.ContainerdRuntimeConfig"']}

- source: https://github.com/cortexlabs/cortex/pull/1947
  cause: the kubelet and the runtime use different cgroup drivers
  says: agree with the kubelet
  host: [kubelet: "cgroupDriver: cgroupfs\n"]

- source: https://github.com/nebuly-ai/nos/issues/25
  cause: a GPU is in MIG mode with no instance
  says: mig_devices is empty
  host:
    - node: false
    - mig: [-i 0 -mig 1, -i 1 -mig 1, mig -i 0 -cgi 7g.80gb -C]
    - write_now: {/var/log/pods/kube-system_nvidia-device-plugin-x_1/plugin/3.log: "stderr F invalid MIG configuration: at least one device with migEnabled=true was not configured correctly: error visiting device: device 1 has an invalid MIG configuration\n"}

- source: https://github.com/Azure/AgentBaker/pull/2508
  cause: MIG mode waits for a reset that never came
  says: (?i)MIG.*(pending|reset|reboot)
  host: [node, report: {pending_mig: Enabled}]

- source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/154
  cause: the GPU Operator's toolkit looks for a driver container, and the driver is on the host
  says: /run/nvidia/driver
  host:
    - node: false
    - operator_toolkit: /run/nvidia/driver
    - folders: {/run/nvidia/driver: "755"}
    - journal: {containerd: ["StartContainer failed: error running hook #0: stderr: nvidia-container-cli.real: initialization error: load library failed: libnvidia-ml.so.1: cannot open shared object file: no such file or directory: unknown"]}

- source: https://github.com/Azure/AKS/issues/3601
  cause: without links in /dev/char, a reload of systemd takes the GPUs from pods
  says: /dev/char|daemon-reload
  host: [node, pod_with_hook]

- source: https://github.com/NVIDIA/gpu-operator/issues/455
  cause: the memory manager's saved state no longer fits the machine
  says: memory_manager_state|(?i:memory manager)
  host:
    - node: false
    - append: {/var/lib/kubelet/config.yaml: "memoryManagerPolicy: Static\nreservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]\n"}
    - write: {/var/lib/kubelet/memory_manager_state: '{"policyName":"Static"}'}
    - failed:
        kubelet.service:
          - 'E1202 10:00:01.1 1 policy_static.go:547] "Memory states for the NUMA node and resource are different" node=0 resource="memory"'
          - 'E1202 10:00:01.1 1 memory_manager.go:172] "Policy start error" err="[memorymanager] the expected machine state is different from the real one"'
          - 'E1202 10:00:01.1 1 policy_static.go:89] "Invalid state, please drain node and remove policy state file" err="[memorymanager] the expected machine state is different from the real one"'
          - 'E1202 10:00:01.1 1 kubelet.go:1397] "Failed to start ContainerManager" err="start memory manager error: [memorymanager] the expected machine state is different from the real one"'

- source: https://github.com/NVIDIA/k8s-device-plugin/issues/26
  cause: a joined node has no pod network
  says: /etc/cni/net\.d|no (pod )?network
  host:
    - node: false
    - remove: [/etc/cni/net.d/*]
    - network_not_ready
    - journal: {kubelet: ['"Container runtime network not ready" networkReady="NetworkReady=false reason:NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized"']}

- source: https://github.com/NVIDIA/gpu-operator/issues/1577
  cause: the toolkit's rewrite of containerd's settings lost the folder of the network's plugins
  says: (?s)gke.*/opt/cni/bin|/opt/cni/bin.*gke
  host:
    - node: false
    - network: gke
    - remove: [/opt/cni/bin]
    - programs: [/home/kubernetes/bin/gke, /home/kubernetes/bin/host-local, /home/kubernetes/bin/loopback]
    - journal: {containerd: ['RunPodSandbox failed, error" error="failed to setup network for sandbox \"23e4\": plugin type=\"gke\" failed (add): failed to find plugin \"gke\" in path [/opt/cni/bin]"']}

- source: https://github.com/NVIDIA/nvcf/pull/1354
  cause: pods inherit a small limit on locked memory from containerd
  says: LimitMEMLOCK
  host: [node, infiniband: [ACTIVE]]

- source: https://github.com/NVIDIA/gpu-operator/issues/1598
  cause: crun 1.23 breaks NVIDIA's hook
  says: crun 1\.23
  host:
    - crio: ""
    - operator_toolkit: /
    - remove: [/var/lib/kubelet/device-plugins/nvidia-gpu.sock]
    - packages: {crun: 1.23-1}
    - write: {/run/containers/oci/hooks.d/oci-nvidia-hook.json: '{"version": "1.0.0", "hook": {"path": "$OPERATOR/nvidia-container-runtime-hook"}, "when": {"always": true}, "stages": ["prestart"]}'}
    - journal: {crio: ["Container creation error: error executing hook `$OPERATOR/nvidia-container-runtime-hook` (exit code: 1)"]}

- source: https://github.com/k3s-io/k3s/issues/988
  cause: the kubelet's socket is not where the device plugin looks
  says: device-plugins
  host:
    - node: false
    - remove: [/var/lib/kubelet/device-plugins]
    - pod_log: {nvidia-device-plugin: ["failed to create FS watcher for /var/lib/kubelet/device-plugins/: no such file or directory"]}

- source: https://github.com/NVIDIA/gpu-operator/issues/163
  cause: the host has a driver of its own, which the driver's pod cannot unload
  says: (?i)unload|driver\.enabled
  host:
    - node: false
    - operator_toolkit: /
    - pod_log: {nvidia-driver-daemonset: ["Unloading NVIDIA driver kernel modules...", "Could not unload NVIDIA driver kernel modules, driver is in use"]}

- source: https://github.com/NVIDIA/gpu-operator/issues/730
  cause: containerd's handlers lack runc, which is still the default
  says: (?s)default.*runc.*(not|no) |no .*runc
  host:
    - node: false
    - write:
        /etc/containerd/config.toml: |
          version = 2
          [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
          runtime_type = "io.containerd.runc.v2"
          options = { SystemdCgroup = true, BinaryName = "/usr/bin/nvidia-container-runtime" }
    - probes: {containerd-cri: {served: false}}
    - journal: {containerd: ['level=warning msg="failed to load plugin io.containerd.grpc.v1.cri" error="invalid plugin config: no corresponding runtime configured in `containerd.runtimes` for `containerd` `default_runtime_name = \"runc\""']}

- source: https://github.com/NVIDIA/gpu-operator/issues/1323
  cause: under k0s the toolkit's drop-in names a default handler that is not there
  says: nvidia\.toml|default_runtime_name
  missed: the containerd and the kubelet inside k0s are not looked for
  host:
    - no_engines
    - operator_toolkit: /
    - programs: [/usr/local/bin/k0s, /var/lib/k0s/bin/containerd, /var/lib/k0s/bin/kubelet, /var/lib/k0s/bin/runc]
    - services: {k0sworker.service: /usr/local/bin/k0s worker}
    - daemons: [/usr/local/bin/k0s worker]
    - write: {/etc/k0s/containerd.d/nvidia.toml: "version = 1\n[plugins.cri.containerd.runtimes.nvidia]\nruntime_type = \"\"\n"}

- source: https://github.com/canonical/microk8s/issues/2115
  cause: a nearly full disk makes the kubelet evict NVIDIA's pods
  says: evicts pods below 15%
  host:
    - node: false
    - containerd_default: nvidia
    - probes: {engine-disks: {/var/lib/containerd: {mount: /, bytes: 8000000000, free_bytes: 600000000, inodes: 1000000, free_inodes: 700000, read_only: false}}}

- source: https://github.com/NVIDIA/gpu-operator/issues/729
  cause: the driver's pod cannot build its module for a newer kernel
  says: GPL-only
  host:
    - awaits_operator
    - pod_log: {nvidia-driver-daemonset: ["Compiling NVIDIA driver kernel modules...", "ERROR: modpost: GPL-incompatible module nvidia.ko uses GPL-only symbol 'rcu_read_unlock_strict'", "make: *** [Makefile:82: modules] Error 2", "Stopping NVIDIA persistence daemon..."]}

- source: https://github.com/NVIDIA/k8s-device-plugin/issues/1014
  cause: the device plugin has withdrawn a GPU after an Xid, until it is restarted
  says: (?i)device plugin|unhealthy
  host:
    - node
    - kernel: ["NVRM: Xid (PCI:0000:00:06): 94, pid=4242, name=python3, Contained: SM (0x1). RST: No, D-RST: No"]
    - pod_log: {nvidia-device-plugin-daemonset: ["I1025 02:19:08.048144 1 health.go:185] XidCriticalError: Xid=94 on Device=GPU-11111111-2222-3333-4444-555555555555; marking device as unhealthy.", "I1025 02:19:08.048200 1 server.go:245] 'nvidia.com/gpu' device marked unhealthy: GPU-11111111-2222-3333-4444-555555555555"]}

- source: https://github.com/NVIDIA/gpu-operator/issues/1726
  cause: Secure Boot refuses the module that the driver's pod has built
  says: (?i)secure boot|unsigned|signed
  host:
    - secure_boot: Canonical
    - awaits_operator
    - kernel: ["Loading of unsigned module is rejected"]
    - pod_log: {nvidia-driver-daemonset: ["ERROR: Unable to load the kernel module 'nvidia.ko'.", "Kernel module load error: Key was rejected by service"]}

- source: https://github.com/NVIDIA/gpu-operator/issues/8
  cause: nouveau holds the GPUs, so the driver's pod cannot load its module
  says: nouveau
  host:
    - awaits_operator
    - bound_to: nouveau
    - write: {/proc/modules: "nouveau 2416640 0 - Live 0x0\n"}
    - pod_log: {nvidia-driver-daemonset: ["Installing NVIDIA driver kernel modules...", "ERROR: Unable to open 'kernel/dkms.conf' for copying (No such file or directory)"]}

- source: https://github.com/NVIDIA/gpu-operator/issues/378
  cause: the Operator's validator does not find the host's nvidia-smi behind an absolute link
  says: (?s)nvidia-smi.*link|link.*nvidia-smi
  missed: the validator logs the same while it rightly waits for a driver container
  host:
    - node: false
    - remove: [/usr/bin/nvidia-smi]
    - programs: [/usr/lib/nvidia/current/nvidia-smi]
    - link: {/etc/alternatives/nvidia--nvidia-smi: /usr/lib/nvidia/current/nvidia-smi, /usr/bin/nvidia-smi: /etc/alternatives/nvidia--nvidia-smi}
    - pod_log: {nvidia-container-toolkit-daemonset: ["running command chroot with args [/run/nvidia/driver nvidia-smi]", "chroot: failed to run command 'nvidia-smi': No such file or directory", "command failed, retrying after 5 seconds"]}

- source: https://github.com/NVIDIA/gpu-operator/issues/508
  cause: the device plugin started with the driver container's root, and the driver is on the host
  says: takes the driver from
  host:
    - node
    - operator_toolkit: /
    - folders: {/run/nvidia/driver: "755"}
    - journal: {containerd: ['level=error msg="CreateContainer within sandbox \"23e4\" for &ContainerMetadata{Name:train,Attempt:0,} failed" error="failed to generate container \"5b1f\" spec: failed to generate spec: lstat /run/nvidia/driver/dev/nvidiactl: no such file or directory"']}

- source: https://github.com/bottlerocket-os/bottlerocket/issues/4250
  cause: the device plugin started before the kubelet's socket was there, and never registered
  says: (?is)device plugin.*(regist|kubelet\.sock)
  missed: the logs of a device plugin that is a service are read only once it has failed
  host:
    - node: false
    - containerd_default: nvidia
    - programs: [/usr/bin/nvidia-device-plugin]
    - services: {nvidia-k8s-device-plugin.service: /usr/bin/nvidia-device-plugin}
    - daemons: [/usr/bin/nvidia-device-plugin]
    - journal: {nvidia-device-plugin: ["E1015 10:00:01.1 1 server.go:132] Could not register device plugin: context deadline exceeded"]}

- source: https://github.com/awslabs/amazon-eks-ami/issues/2790
  cause: a hook of toolkit 1.20.0 fails in a container whose /etc/nvidia is read-only
  says: /etc/nvidia\b(?!-)|update-application-profile
  host:
    - node: false
    - toolkit: 1.20.0
    - containerd_default: nvidia
    - journal: {containerd: ['level=error msg="StartContainer for \"5b1f\" failed" error="failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: unable to start container process: error during container init: error running createContainer hook #6: exit status 1, stdout: , stderr: failed to create application profiles directory: mkdirat etc/nvidia/nvidia-application-profiles-rc.d: read-only file system"']}
