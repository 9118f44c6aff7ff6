#!/usr/bin/env bash
# Runs a command as on an ARM host: in Debian 13 for arm64, with a JDK, Python and PyTorch, whose
# programs QEMU emulates. The clone, /tmp and Maven's repository are shared. The handler for ARM's
# programs is registered in a user namespace of the command's own, which takes Linux 6.7.
#
#   aarch64.sh COMMAND [ARGUMENT...]
#
# It needs root, pip and these Debian packages: mmdebstrap qemu-user-static. It downloads 3 GB once.
set -euo pipefail
self=$(readlink -f "$0")
clone=${self%/testbed/*}
root=${XDG_CACHE_HOME:-$HOME/.cache}/torchstore/aarch64

unpack() {
  rm -rf "$root"
  local packages=(base-files bash coreutils dash findutils grep gzip libc-bin libstdc++6 mawk sed tar
    util-linux python3-pip python3-venv openjdk-25-jdk-headless libucx0 ca-certificates)
  mmdebstrap --quiet --variant=extract --architectures=arm64 --include="${packages[*]}" trixie "$root"
  local wheels=(--quiet --no-compile --only-binary=:all: --python-version=3.13)
  for glibc in 17 18 25 26 27 28 34; do wheels+=("--platform=manylinux_2_${glibc}_aarch64"); done
  python3 -m pip install "${wheels[@]}" --platform=manylinux2014_aarch64 \
    --target "$root/usr/local/lib/python3.13/dist-packages" \
    --constraint "$clone/client-python/constraints.txt" \
    cloudpickle cryptography cuda-bindings grpcio hatchling numpy protobuf psutil torch
  echo 'root:x:0:0::/root:/bin/bash' >"$root/etc/passwd"
  cp /etc/{hosts,resolv.conf} "$root/etc/"
  touch "$root/complete"
}

if [[ ${1:-} != --inside ]]; then
  (($#)) || { echo "usage: aarch64.sh COMMAND [ARGUMENT...]" >&2 && exit 2; }
  [[ -f $root/complete ]] || unpack
  exec unshare --map-root-user --mount "$self" --inside "$@"
fi

mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
grep -v '^#' /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
for folder in /dev /etc/ssl/certs /proc /sys /tmp "$clone" ~/.m2; do
  mkdir -p "$root$folder"
  mount --rbind "$folder" "$root$folder"
done
# QEMU's own default has pointer authentication, which is slow to emulate.
export QEMU_CPU=neoverse-n1 HOME=/root PATH=/usr/sbin:/usr/bin
export JAVA_HOME=/usr/lib/jvm/java-25-openjdk-arm64
[[ -f $root/etc/ld.so.cache ]] || chroot "$root" ldconfig
exec chroot "$root" env --chdir="$PWD" "${@:2}"
