#!/usr/bin/env bash
# Runs the tests in which each service is a container, and fails if they cannot run.
set -euo pipefail
self=$(readlink -f "$0")
cd "$(dirname "$self")/.."
source scripts/setup.sh

if [[ ${1:-} != --beside-engine ]]; then
  images/build.sh --tag test
  exec testbed/docker.sh "$self" --beside-engine
fi

rm -rf integration-tests/target/surefire-reports
image=localhost/torchstore/controller:test
jdk=$(cli/src/dist/bin/find-java javac)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

docker load --quiet --input images/target/controller.tar >/dev/null

# Maven keeps this network, for its dependencies. The tests' JVM enters the containers'.
mkdir "$work/bin"
printf '#!/usr/bin/env bash\nexec nsenter --net=%q %q "$@"\n' \
  "$DOCKER_NETWORK_NAMESPACE" "$jdk/bin/java" >"$work/bin/java"
chmod +x "$work/bin/java"
TESTCONTAINERS_RYUK_DISABLED=true TESTCONTAINERS_CHECKS_DISABLE=true \
  TESTCONTAINERS_HOST_OVERRIDE=127.0.0.1 TESTCONTAINERS_TINYIMAGE_CONTAINER_IMAGE=$image \
  maven --quiet -Pcontainers -pl integration-tests -am test -Djvm="$work/bin/java" \
  -Dmaven.main.skip -Dmaven.compiler.useIncrementalCompilation=false \
  -Dtorchstore.image="$image" -Dtest=ContainersTest -Dsurefire.failIfNoSpecifiedTests=false
grep 'Tests run: [1-9].*Skipped: 0' integration-tests/target/surefire-reports/*.ContainersTest.txt
