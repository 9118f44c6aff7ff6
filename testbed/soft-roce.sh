#!/usr/bin/env bash
# Runs a command in a QEMU guest with two Soft-RoCE devices on rails that do not meet, and no other network.
# The guest sees this machine's files read-only, and gets its folder, PATH and a few variables.
#
#   soft-roce.sh COMMAND [ARGUMENT...]
#
# It needs root and these Debian packages: qemu-system-x86 busybox-static cpio kmod xz-utils
# iproute2 ibverbs-providers. It downloads Debian's kernel once, and installs nothing.
set -euo pipefail

fail() { echo "soft-roce: $1" >&2; exit 1; }

(($#)) || fail "usage: soft-roce.sh COMMAND [ARGUMENT...]"
PATH=$PATH:/usr/sbin:/sbin
for tool in qemu-system-x86_64 busybox cpio modprobe xz rdma unshare; do
  command -v "$tool" >/dev/null || fail "$tool is missing: install the packages that $0 names"
done

kernel=${XDG_CACHE_HOME:-$HOME/.cache}/torchstore/soft-roce
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Keeps the image, and the modules that the guest needs in the order in which they load.
fetch_kernel() {
  local package version file
  package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
  [[ $package ]] || fail "apt knows no linux-image-amd64: run apt-get update"
  (cd "$work" && apt-get -qq -o APT::Sandbox::User=root download "$package")
  dpkg-deb --extract "$work"/*.deb "$work/package"
  [[ -e $work/package/lib ]] || ln -s usr/lib "$work/package/lib"
  version=$(ls "$work/package/lib/modules")
  depmod --basedir "$work/package" "$version"
  mkdir -p "$work/kernel/modules" "$(dirname "$kernel")"
  cp "$work/package/boot/vmlinuz-$version" "$work/kernel/image"
  modprobe --dirname "$work/package" --set-version "$version" --show-depends --all \
    virtio_pci 9pnet_virtio 9p crc32_generic dummy rdma_rxe rdma_ucm |
    awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", NR, $2 }' |
    while read -r number file; do
      xz --decompress --force --stdout "$file" >"$work/kernel/modules/$number.ko"
    done
  mv "$work/kernel" "$kernel"
}

[[ -d $kernel ]] || fetch_kernel
mkdir -p "$work"/initrd/{bin,host}
cp -r "$kernel/modules" "$work/initrd/"
cp "$(command -v busybox)" "$work/initrd/bin/"

cat >"$work/initrd/init" <<'EOF'
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
mount -t tmpfs run /host/run
mkdir /host/dev/shm /host/run/tmp
ln -s /proc/self/fd /host/dev/fd
cp /command /host/run/command
chroot /host /bin/bash -e /run/command
echo "soft-roce: exit status $?"
poweroff -f
EOF
chmod +x "$work/initrd/init"

{
  for name in PATH HOME JAVA_HOME PYTHONPATH LD_LIBRARY_PATH "${!UCX_@}"; do
    [[ -z ${!name:-} ]] || printf 'export %s=%q\n' "$name" "${!name}"
  done
  cat <<'EOF'
export TMPDIR=/run/tmp
# Soft-RoCE reports other addresses than a NIC does, and cannot write zero bytes.
export UCX_UD_VERBS_ETH_DGID_CHECK=n UCX_RC_VERBS_FLUSH_MODE=fc
ulimit -l unlimited
ip link set lo up
for n in 0 1; do
  ip link add "roce$n" type dummy
  ip address add "10.77.$n.1/24" dev "roce$n"
  ip link set "roce$n" up
  rdma link add "rxe$n" type rxe netdev "roce$n"
done
EOF
  printf 'cd %q\n' "$PWD"
  printf '%q ' "$@"
} >"$work/initrd/command"
(cd "$work/initrd" && find . | cpio --create --format newc --quiet) >"$work/initrd.cpio"

timeout "${SOFT_ROCE_SECONDS:-1500}" unshare --net qemu-system-x86_64 \
  -accel tcg -cpu Nehalem -smp 1 -m 3072 -nodefaults -nic none -display none -serial stdio -no-reboot \
  -kernel "$kernel/image" -initrd "$work/initrd.cpio" \
  -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
  </dev/null | tee "$work/console" || fail "the guest failed, or ran out of time"
status=$(sed -n 's/^soft-roce: exit status \([0-9]*\).*/\1/p' "$work/console")
exit "${status:-1}"
