#!/usr/bin/env bash
# Builds the three images from scratch: a trimmed Java runtime, this host's C library and shell,
# and on x86-64 conda-forge's UCX.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
source scripts/setup.sh

usage() {
  cat <<END
Usage: ./torchstore images [--registry PREFIX] [--tag TAG] [--push [--insecure] | --kind CLUSTER]
Builds PREFIX/operator, PREFIX/controller and PREFIX/volume, as tar files in images/target.
  --registry PREFIX  Default: $registry.
  --tag TAG          Default: $tag.
  --push             Pushes them instead, with the login of \`docker login\`.
  --insecure         Lets that registry speak plain HTTP.
  --kind CLUSTER     Also loads them into that kind cluster.
END
}
fail() { echo "torchstore images: $1" >&2; exit "${2:-1}"; }

registry=localhost/torchstore tag=$(sed -n 's/^appVersion: //p' helm/Chart.yaml) mode=tar insecure='' kind=''
options=$(getopt -n "torchstore images" -o h -l registry:,tag:,push,insecure,kind:,help -- "$@") || exit 2
eval set -- "$options"
for (( ; ; )); do
  case $1 in
    --registry) registry=${2#*://} registry=${registry%/} && shift ;;
    --tag) tag=$2 && shift ;;
    --push) mode=push ;;
    --insecure) insecure=-insecure ;;
    --kind) kind=$2 && shift ;;
    --) break ;;
    *) usage && exit ;;
  esac
  shift
done
(($# == 1)) || fail "\"$2\" is no option. See --help." 2
[[ $mode == tar || -z $kind ]] || fail "choose one of --push and --kind" 2
[[ $mode == tar ]] || mode+=$insecure
[[ -z $kind ]] || command -v kind >/dev/null || fail "--kind needs the kind command"

target=$PWD/images/target
layers=$target/layers
jdk=$(cli/src/dist/bin/find-java jlink)

# Prints the libraries that these files load.
needs() {
  { ldd "$@" 2>/dev/null || true; } | grep -oP '\s\K/\S+(?= \()' | sort -u
}

base_layer() {
  local root=$layers/base program loaded_late
  mkdir -p "$root"/{etc,opt,tmp,usr/bin}
  link_runtime "$root/opt/java"
  # A pod's name leads nowhere at first, and to a new address each time that the pod is replaced.
  # These are security properties, which -D does not set.
  printf 'networkaddress.cache.%s\n' ttl=2 negative.ttl=1 >>"$root/opt/java/conf/security/java.security"
  for program in bash chmod dirname env readlink; do cp "$(type -P "$program")" "$root/usr/bin/"; done
  echo 'torchstore:x:65532:65532::/tmp:/usr/bin/bash' >"$root/etc/passwd"
  # For the native code in jars, for NVIDIA's driver, and for an older C library's resolver.
  loaded_late=$(PATH=$PATH:/sbin ldconfig -p |
    grep -oP '\tlib(dl|gcc_s|m|nss_dns|nss_files|pthread|resolv|rt|stdc\+\+)\.so\.\d+ \(libc6,(x86-|AArch)64.*=> \K.*')
  {
    echo "$loaded_late"
    needs "$root"/usr/bin/* "$root"/opt/java/bin/java "$root"/opt/java/lib/{lib{java,net,nio,zip}.so,server/libjvm.so}
    compgen -G '/usr/lib/locale/C.[uU][tT][fF]*8/LC_CTYPE' | xargs -r dirname
  } | grep -vF "$root" | sort -u | xargs cp --recursive --dereference --parents --target-directory "$root"
}

# The JVM takes its cache only beside jars of the same age, and an image's files are a second old.
server_layer() {
  local copy=$layers/server/opt/torchstore
  mkdir -p "$copy/lib"
  cp -r "$DIST/bin" "$copy/"
  cp "$DIST"/lib/*.jar "$copy/lib/"
  touch --date=@1 "$copy"/lib/* "$layers/base/opt/java/lib/modules"
  (
    cd "$target"
    JAVA_HOME=$layers/base/opt/java DIST=$copy \
      quietly record service serve --owned --port 0 --http-port 0 </dev/null
  )
  mv "$target/service.aot" "$copy/lib/"
}

# An image holds no links, so each library is there once, under the name by which it is loaded.
ucx_layer() {
  local copy=$layers/ucx/opt/ucx ucx
  mkdir -p "$copy"
  # JUCX has no build for ARM.
  [[ $HOSTTYPE == x86_64 ]] || return 0
  ucx=$(fetch_ucx)
  (
    cd "$ucx"
    own=(bin/{ucx_info,ibv_devinfo} lib/ucx/libuc[mt]_*.so.0 lib/libibverbs/*.so)
    cp --recursive --dereference --parents "${own[@]}" etc/{libibverbs.d,ucx} "$copy"
    needs "${own[@]}" | grep -F "$ucx/" | sed 's|.*/|lib/|' | grep -v ^lib/libuct_ | sort -u |
      xargs cp --dereference -t "$copy/lib"
  )
}

operator_layer() {
  mkdir -p "$layers/operator/opt"
  cp -r operator/target/lib "$layers/operator/opt/operator"
  mv "$layers"/operator/opt/operator/{torchstore-operator-*,operator}.jar
}

# Lays a layer out again if the sources have changed since it was made.
layer() {
  local stamp=$layers/$1.sha256 wanted
  wanted=$(java_sources_hash images/build.sh scripts/setup.sh "$jdk/release" "${@:2}")
  stamped "$stamp" "$wanted" && return
  rm -rf "${layers:?}/$1" "$stamp"
  "$1_layer"
  echo "$wanted" >"$stamp"
}

build_server
build_operator
echo "Building the images..." >&2
layer base
layer server
layer ucx
layer operator operator/{pom.xml,src/main}
"$jdk/bin/java" -cp "$target/classes:$(<"$target/classpath")" io.torchstore.images.Pack \
  "$target" "$registry" "$tag" "$mode"
if [[ -n $kind ]]; then
  for name in operator controller volume; do kind load image-archive --name "$kind" "$target/$name.tar"; done
fi
