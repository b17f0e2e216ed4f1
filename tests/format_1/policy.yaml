format: 1

driver:
  source: nvidia
  version: ">=580.95.05,<590"
  flavour: open
  build: auto
  cuda: 12.8
  options: {NVreg_EnableStreamMemOPs: 1}
  modules: nvidia-peermem
  persistence: true
toolkit:
  version: 1.20
  config:
    nvidia-container-runtime.log-level: debug
engines:
  docker:
    settings: {default-shm-size: 1G}
  containerd:
cgroup: {version: v2, driver: systemd}
kernel:
  arguments: [transparent_hugepage=madvise]
systemd:
  drop_ins:
    docker.service:
      Service: {LimitMEMLOCK: infinity}
gpus: {count: 4, model: H100}
devices:
  injection: cdi
  slices:
    research.slice: {allow: [gpu:0], memory_max: 64G}
  containers:
    train*: {allow: [gpu:0], deny: [gpu:1]}
advisories: {fail_at: high, unconfirmed: ignore, max_age_days: 365}
packages:
  proxy: http://proxy.invalid:3128
  no_proxy: [mirror.invalid]
  lock_timeout: 300
rollout:
  drain: slurm
budgets:
  slices:
    research.slice: 20G
  labels:
    team=vision: {memory: 8G, gpus: [gpu:1]}
monitoring:
  memory_warning_percent: 90
  timer:

groups:
  training:
    gpus: {count: 6}
  kubernetes:
    engines: {docker: false, default_runtime: nvidia}
    cluster:
      kubernetes:
        version: 1.34
        device_plugin: {sharing: time-slicing, replicas: 4}
    rollout:
      drain: {slurm: false, kubernetes: {kubectl: k3s kubectl}, timeout: 30m}
  sliced:
    mig:
      layout: [3g.40gb, 1g.10gb x4]
  shared:
    mps: {memory_limit: 8G, thread_percent: 50}
hosts:
  gpu[03-04]:
    gpus: {count: 8}
