#!/usr/bin/env bash
# Runs the tests in which each service is a container, and fails if they cannot run. The image is
# made here from the built server, a Java runtime and the libraries that those need.
set -euo pipefail
self=$(readlink -f "$0")
cd "$(dirname "$self")/../.."
source scripts/setup.sh

if [[ ${1:-} != --beside-engine ]]; then
  build_server
  exec integration-tests/testbed/docker.sh "$self" --beside-engine
fi

rm -rf integration-tests/target/surefire-reports
image=localhost/torchstore:test
jdk=$(cli/src/dist/bin/find-java javac)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

root=$work/root
mkdir -p "$root"/{opt,usr/bin}
mkdir -m 1777 "$root/tmp"
"$jdk/bin/jlink" --add-modules java.se,jdk.management,jdk.net,jdk.unsupported \
  --no-header-files --no-man-pages --output "$root/opt/java"
cp -r "$DIST" "$root/opt/torchstore"
# That cache belongs to the JVM that made it.
rm "$root/opt/torchstore/lib/"*.aot
for program in env bash dirname readlink; do
  cp "$(type -P "$program")" "$root/usr/bin/"
done
find "$root"/usr/bin "$root"/opt/java/{bin,lib} -type f \( -perm -u+x -o -name '*.so' \) -print0 |
  { xargs -0 ldd 2>/dev/null || true; } | grep -oP '\s\K/\S+(?= \()' | grep -v "^$root" | sort -u |
  xargs cp --dereference --parents --target-directory "$root"
tar -C "$root" -c . | docker import --change 'ENV JAVA_HOME=/opt/java' --change 'USER 1000' \
  --change 'ENTRYPOINT ["/opt/torchstore/bin/torchstore"]' - "$image" >/dev/null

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
