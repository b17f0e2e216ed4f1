#!/bin/sh
# Turns a fresh Debian root into the guest. Runs inside it, at native speed. $1 is its kernel.
set -eu
kernel=$1
export PATH=/usr/sbin:/usr/bin LC_ALL=C

echo gpu-lab >/etc/hostname
echo "127.0.0.1 localhost gpu-lab" >/etc/hosts
: >/etc/resolv.conf
chmod 755 /opt/lab/* /etc/initramfs-tools/scripts/init-top/*
chmod 440 /etc/sudoers.d/ops

# A `*` password cannot be used, but unlike `!` does not lock the account against keys.
useradd --create-home --shell /bin/sh --password '*' ops
usermod --shell /bin/sh root
install -D -m 600 /opt/lab/id_ed25519.pub /root/.ssh/authorized_keys
install -D -m 600 -o ops /opt/lab/id_ed25519.pub /home/ops/.ssh/authorized_keys

rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*
echo "deb [signed-by=/opt/lab/key.asc] http://127.0.0.1:8080/debian /" >/etc/apt/sources.list
sed -i '\|^path-exclude=/usr/share/doc/|d' /etc/dpkg/dpkg.cfg.d/*
dpkg --install /srv/mirror/debian/*.deb

mkdir -p /etc/lab /tmp/image/bin /tmp/image/tmp
cp /usr/bin/busybox /tmp/image/bin
for applet in $(busybox --list); do
    [ "$applet" = busybox ] || ln -s busybox "/tmp/image/bin/$applet"
done
tar -C /tmp/image -cf /opt/lab/busybox.tar .
rm -r /tmp/image

# depmod reads every module, so keep only those that a container host uses, uncompressed.
modprobe --set-version "$kernel" --all --show-depends virtio_pci virtio_blk virtio_net ext4 \
    overlay bridge br_netfilter veth autofs4 configfs nf_tables nft_compat nft_chain_nat \
    nf_conntrack_netlink xt_addrtype xt_conntrack xt_MASQUERADE xt_nat xt_tcpudp xfrm_user \
    crc32c_generic | awk '$1 == "insmod" { print $2 }' | sort -u >/tmp/modules
while read -r module; do busybox xzcat "$module" >"${module%.xz}"; done </tmp/modules
find "/usr/lib/modules/$kernel" -name '*.ko.xz' -delete
find "/usr/lib/modules/$kernel" -type d -empty -delete
depmod "$kernel"

# These hooks take most of update-initramfs's time, and a virtio disk needs none of them.
(cd /usr/share/initramfs-tools && rm -f hooks/udev hooks/fsck hooks/keymap hooks/thermal \
    hooks/resume hooks/zz-busybox hooks/dmsetup scripts/*/udev scripts/*/resume)
update-initramfs -c -k "$kernel"

# Likewise for update-grub, AppArmor at boot, udev and each daemon-reload.
(cd /etc/grub.d && rm -f 05_debian_theme 20_linux_xen 25_bli 30_os-prober 30_uefi-firmware)
find /etc/apparmor.d -maxdepth 1 -type f -delete
find /usr/lib/udev/rules.d -type f ! -name 50-udev-default.rules ! -name 99-systemd.rules -delete
find /usr/lib/systemd/system-generators -type f ! -name systemd-fstab-generator -delete
rm -f /etc/systemd/system/timers.target.wants/* /etc/apt/apt.conf.d/70debconf
systemctl mask getty.target e2scrub_reap.service systemd-logind.service systemd-binfmt.service \
    ldconfig.service systemd-hwdb-update.service systemd-journal-catalog-update.service \
    systemd-random-seed.service systemd-pstore.service modprobe@.service dev-hugepages.mount \
    sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount \
    sys-fs-fuse-connections.mount sshd-keygen.service apparmor.service grub-common.service \
    kmod-static-nodes.service systemd-tmpfiles-setup-dev-early.service \
    systemd-tmpfiles-setup-dev.service systemd-udev-load-credentials.service \
    systemd-user-sessions.service dev-mqueue.mount
rm /usr/lib/tmpfiles.d/systemd-nologin.conf
systemctl enable lab-gpus.service lab-mirror.service lab-network.service
systemd-machine-id-setup

# update-grub needs the real disk, so the first boot gets a menu with the same kernel arguments.
mkdir -p /boot/grub
cp -r /usr/lib/grub/i386-pc /boot/grub
grub-mkimage --format i386-pc --prefix '(hd0,msdos1)/boot/grub' \
    --output /boot/grub/i386-pc/core.img biosdisk part_msdos ext2
grub-editenv /boot/grub/grubenv create
. /etc/default/grub
. /etc/default/grub.d/50-cloudimg-settings.cfg
cat >/boot/grub/grub.cfg <<END
linux /boot/vmlinuz-$kernel root=/dev/vda1 ro $GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT
initrd /boot/initrd.img-$kernel
boot
END

python3 -m compileall -q -j 0 /usr/lib/python3*
