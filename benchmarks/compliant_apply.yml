# The states of the lab's policy (tests/lab/site.py), in ansible-core's own modules.
# Where there is a choice it is the quicker one: whole files rather than merges, one apt task and
# one apt-mark. `wanted` is a tree of the files as they should be. Nothing is audited.
- hosts: all
  become: true
  gather_subset: ["!all", "!min", cmdline]
  vars:
    packages:
      - nvidia-kernel-open-dkms=580.*
      - nvidia-driver-cuda=580.*
      - nvidia-modprobe=580.*
      - nvidia-persistenced=580.*
      - libcuda1=580.*
      - libnvidia-ml1=580.*
      - nvidia-container-toolkit=1.20.*
      - nvidia-container-toolkit-base=1.20.*
      - libnvidia-container-tools=1.20.*
      - libnvidia-container1=1.20.*

  tasks:
    - name: The repositories have their keys
      ansible.builtin.copy: &file
        src: "{{ wanted }}{{ item }}"
        dest: "{{ item | dirname }}/"
      loop:
        - /etc/apt/keyrings/gpuready-driver.gpg
        - /etc/apt/keyrings/gpuready-toolkit.gpg

    - name: apt has the repositories
      ansible.builtin.lineinfile:
        path: /etc/apt/sources.list.d/gpuready-{{ item }}.list
        line: deb [signed-by=/etc/apt/keyrings/gpuready-{{ item }}.gpg] {{ mirror }}/{{ item }} /
        create: true
      loop: [driver, toolkit]
      register: sources
      tags: packages

    - name: nouveau is off, and the module has its options
      ansible.builtin.copy: *file
      loop: [/etc/modprobe.d/gpuready.conf]
      notify: Rebuild the initramfs

    - name: The packages are installed, at their versions
      ansible.builtin.apt:
        name: "{{ packages + ['linux-headers-cloud-amd64', 'docker.io', 'containerd'] }}"
        update_cache: "{{ sources is changed }}"
      tags: packages

    - name: They are held
      ansible.builtin.command: apt-mark hold {{ packages | map('split', '=') | map('first') | join(' ') }}
      register: holds
      changed_when: holds.stdout_lines | reject('search', 'already') | list | length > 0

    - name: The modules, the device nodes and the toolkit are configured
      ansible.builtin.copy: *file
      loop:
        - /etc/modules-load.d/gpuready.conf
        - /usr/local/libexec/gpuready/make-device-nodes
        - /etc/systemd/system/gpuready-devices.service
        - /etc/nvidia-container-runtime/config.toml

    - name: containerd has the nvidia runtime, and starts after the driver
      ansible.builtin.copy: *file
      loop:
        - /etc/containerd/config.toml
        - /etc/systemd/system/containerd.service.d/50-gpuready-order.conf
      notify: Restart containerd

    - name: Docker has the nvidia runtime and its settings, and starts after the driver
      ansible.builtin.copy: *file
      loop:
        - /etc/docker/daemon.json
        - /etc/systemd/system/docker.service.d/50-gpuready-order.conf
        - /etc/systemd/system/docker.service.d/60-gpuready.conf
      notify: Restart Docker

    - name: The next boot has the kernel arguments
      ansible.builtin.copy: *file
      loop: [/etc/default/grub.d/zz-gpuready.cfg]
      notify: Make the boot menu

    - name: The services are enabled, and run
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        enabled: true
        state: started
      loop: [gpuready-devices, nvidia-persistenced, containerd, docker]

    - name: What has changed takes effect
      ansible.builtin.meta: flush_handlers

    - name: This boot has the kernel arguments
      ansible.builtin.reboot:
      when: >-
        ansible_facts.cmdline.get('transparent_hugepage') != 'madvise'
        or ansible_facts.cmdline.get('systemd.unified_cgroup_hierarchy') == '0'

  handlers:
    - name: Rebuild the initramfs
      ansible.builtin.command: update-initramfs -u

    - name: Make the boot menu
      ansible.builtin.command: update-grub

    - name: Restart containerd
      ansible.builtin.systemd_service: {name: containerd, state: restarted, daemon_reload: true}

    - name: Restart Docker
      ansible.builtin.systemd_service: {name: docker, state: restarted, daemon_reload: true}
