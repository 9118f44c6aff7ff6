# shellcheck shell=bash
# Sourced by ./torchstore and ./check from the root of a clone. Builds what is missing or outdated.

DIST=$PWD/cli/target/torchstore
source cli/src/dist/lib/training-run.sh

# Runs a command quietly, and shows its output only if it fails.
quietly() {
  local log
  log=$(mktemp)
  "$@" >"$log" 2>&1 || { cat "$log" >&2; rm "$log"; return 1; }
  rm "$log"
}

maven() {
  local jdk options=${MAVEN_OPTS:-}
  jdk=$(cli/src/dist/bin/find-java javac) || return
  # Java takes the home folder from the account and not from HOME, and a service's account has none.
  [[ -w $(getent passwd "$UID" | cut -d : -f 6) ]] || options="-Duser.home=$HOME $options"
  JAVA_HOME=$jdk MAVEN_OPTS=$options ./mvnw --batch-mode --no-transfer-progress "$@"
}

# Of the files under these paths.
hash_of() {
  find "$@" -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum
}

native_sources_hash() {
  hash_of native/{src,build.py,requirements.txt} "$@"
}

java_sources_hash() {
  native_sources_hash pom.xml {cli,client-java,protocol,transport,*service}/{pom.xml,src/main} \
    cli/src/dist client-python/src/torchstore/_copy/*.ptx "$@"
}

# Whether that file holds that hash.
stamped() {
  [[ -f $1 && $(<"$1") == "$2" ]]
}

finish_server() {
  rm -f "$DIST"/lib/*.aot
  (cd cli/target && quietly training_run)
  mv cli/target/{service,client}.aot "$DIST/lib/"
  java_sources_hash >"$DIST/sources.sha256"
}

server_is_built() {
  stamped "$DIST/sources.sha256" "$(java_sources_hash)"
}

# The distribution without its caches.
build_jars() {
  cli/src/dist/bin/find-java javac >/dev/null
  echo "Building the server..." >&2
  rm -rf "$DIST"
  # Maven would pack a resource whose source is gone.
  find . -maxdepth 4 -path './*/target/classes/*' -type f -delete
  quietly maven package -Dmaven.test.skip --projects cli --also-make
}

build_server() {
  server_is_built && return
  build_jars
  finish_server
}

# Makes a Java runtime in that folder, with only the modules that we use. Options of jlink may follow.
link_runtime() {
  local jdk
  jdk=$(cli/src/dist/bin/find-java jlink)
  "$jdk/bin/jlink" --no-header-files --no-man-pages --output "$@" --add-modules \
    "java.desktop,java.instrument,java.naming,java.net.http,java.security.jgss,java.sql$(
    ),jdk.jfr,jdk.management,jdk.net,jdk.unsupported"
}

# Prints the folder of the volume image's UCX, which takes itself to lie in /opt/ucx.
fetch_ucx() (
  ucx=${XDG_CACHE_HOME:-$HOME/.cache}/torchstore/ucx-1.22.0
  mkdir -p "${ucx%/*}"
  exec 9>"$ucx.lock" && flock 9
  if [[ ! -f $ucx/complete ]]; then
    command -v micromamba >/dev/null || { echo "torchstore: install micromamba, which fetches UCX" >&2 && exit 1; }
    rm -rf "$ucx"
    quietly micromamba create --yes --prefix "$ucx" --relocate-prefix /opt/ucx --override-channels \
      --channel conda-forge ucx=1.22.0 cuda-version=12 cuda-cudart || exit
    touch "$ucx/complete"
  fi
  echo "$ucx"
)

operator_sources_hash() {
  java_sources_hash {operator,images}/{pom.xml,src/main}
}

# With the program that packs the images.
build_operator() {
  local stamp=operator/target/sources.sha256
  stamped "$stamp" "$(operator_sources_hash)" && return
  echo "Building the operator..." >&2
  rm -rf operator/target/lib
  quietly maven package -Dmaven.test.skip --projects operator,images
  operator_sources_hash >"$stamp"
}

# The Java client's tests, which run from there with the server's jars and a plain java.
build_java_tests() {
  local module=integration-tests/java-client built wanted
  built=$module/target/tests
  build_server
  wanted=$(java_sources_hash "$module/pom.xml" "$module/src")
  stamped "$built/sources.sha256" "$wanted" && return
  echo "Building the Java client's tests..." >&2
  rm -rf "$module/target"
  quietly maven package -DskipTests --projects "$module" --also-make
  echo "$wanted" >"$built/sources.sha256"
}

# For the Python client, which runs from its sources here.
build_native() {
  local package=client-python/src/torchstore
  stamped "$package/libtorchstore.sha256" "$(native_sources_hash)" && return
  native/toolchain.sh native/build.py "$package"
  native_sources_hash >"$package/libtorchstore.sha256"
}

find_python() {
  local candidate
  for candidate in python3 python3.12 python3.11 python3.13; do
    if "$candidate" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "torchstore: install Python 3.11 or later with its venv module (on Debian, python3-venv)." >&2
  return 1
}

# `uv pip`, which installs several times as fast as pip does. Unlike pip it reads no pip.conf.
uv_pip() {
  local home=${XDG_CACHE_HOME:-$HOME/.cache}/torchstore/uv-0.14.0
  [[ -x $home/bin/uv ]] || python3 -m pip install --quiet --upgrade --target "$home" uv==0.14.0
  "$home/bin/uv" --system-certs pip "$@"
}

# Makes .venv/NAME, with the client and the packages that testbed/environments/NAME.txt pins.
setup_environment() {
  local home=.venv/$1 lock=testbed/environments/$1.txt wanted base
  build_native
  wanted=$(cat "$lock" client-python/pyproject.toml | sha256sum)
  stamped "$home/installed" "$wanted" && return
  echo "Installing Python packages into $home (up to 9 GB)..." >&2
  base=$(find_python)
  "$base" -m venv --clear --without-pip "$home"
  quietly uv_pip install --python "$home" --no-deps --requirements "$lock" --editable client-python
  echo "$wanted" >"$home/installed"
}

# Sets PYTHON to an interpreter with the client and the given extras.
# TORCHSTORE_PYTHON names one to use as it is, such as that of a machine's own PyTorch.
setup_python() {
  build_native
  if [[ -n ${TORCHSTORE_PYTHON:-} ]]; then
    PYTHON=$TORCHSTORE_PYTHON
    export PYTHONPATH=$PWD/client-python/src${PYTHONPATH:+:$PYTHONPATH}
    return
  fi
  PYTHON=$PWD/.venv/bin/python
  local extra=${1:-} stamp=.venv/installed-${1:-client} wanted base size=
  wanted=$(cat client-python/pyproject.toml client-python/constraints.txt | sha256sum)
  stamped "$stamp" "$wanted" && return
  compgen -G '.venv/installed-*' >/dev/null || size=" (with PyTorch, about 5 GB)"
  echo "Installing Python packages into .venv$size..." >&2
  if [[ ! -x $PYTHON ]]; then
    base=$(find_python)
    "$base" -m venv .venv
  fi
  local installer=("$PYTHON" -m pip install)
  [[ $extra != dev ]] || installer=(uv_pip install --python "$PYTHON")
  quietly "${installer[@]}" --constraint client-python/constraints.txt \
    --editable "client-python${extra:+[$extra]}"
  echo "$wanted" >"$stamp"
}

# Prints the folder of kube-network-policies, which comes only as a Go module. It builds sooner unoptimised.
fetch_policy_enforcer() (
  bin=${XDG_CACHE_HOME:-$HOME/.cache}/torchstore/kube-network-policies-0.8.0
  mkdir -p "$bin"
  exec 9>"$bin/lock" && flock 9
  if [[ ! -x $bin/kube-network-policies ]]; then
    CGO_ENABLED=0 GOBIN=$bin quietly go install -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' \
      sigs.k8s.io/kube-network-policies/cmd@v0.8.0 || exit
    mv "$bin/cmd" "$bin/kube-network-policies"
  fi
  echo "$bin"
)

# Runs pytest with the other arguments, on the cluster that a folder of integration-tests/cluster needs.
# These tests share stores, so after one has failed the next would only wait for theirs to mend.
on_cluster() {
  local shape=(--nodes 3)
  [[ $1 == three_nodes ]] || shape=(--ipv6)
  testbed/cluster.sh "${shape[@]}" "$PYTHON" -m pytest --timeout 900 -p no:cacheprovider --exitfirst "${@:2}"
}
