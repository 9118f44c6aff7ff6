#!/usr/bin/env bash
# For ./check: runs the tests under an absolute path or with a name, and builds only what they need.
set -euo pipefail
source scripts/setup.sh

method='' selection=()
if [[ $1 == /* ]]; then
  files=$(find "$1" -name target -prune -o -name .venv -prune -o \
    \( -name '*Test.java' -o -name 'test_*.py' \) -print)
else
  files=$(git grep --untracked -lF -e "def $1(" -e "void $1(" -e "class $1 " -- \
    '*Test.java' '*/test_*.py' || true)
  [[ $files == *"/$1.java"* ]] || method="#$1"
  selection=(-k "$1")
fi
[[ -n $files ]] || { echo "check: \"$1\" is no test's name, and no path with tests" >&2 && exit 2; }

# The containers' test runs only under testbed/containers.sh.
mapfile -t java < <(grep '\.java$' <<<"$files" | grep -v /ContainersTest)
mapfile -t python < <(grep '\.py$' <<<"$files" | grep -v -e tests/cluster/ -e python/with_)

if ((${#java[@]})); then
  [[ $files != *java-client/* ]] || build_server
  modules=$(realpath --relative-to=. "${java[@]%/src/test/*}" | sort -u | paste -sd ,)
  classes=$(basename -s .java "${java[@]}" | sed "s/$/$method/" | paste -sd ,)
  maven test --projects "$modules" --also-make -Dtest="$classes" -Dtorchstore.slow \
    -Dsurefire.failIfNoSpecifiedTests=false
fi
[[ $files != */ContainersTest.java* ]] || testbed/containers.sh
[[ $files != *.py* ]] || setup_python dev
if ((${#python[@]})); then
  [[ ${python[*]} != *integration-tests/* ]] || build_java_tests
  "$PYTHON" -m pytest "${python[@]}" "${selection[@]}"
fi
for name in vllm newest; do
  mapfile -t python < <(grep "python/with_$name/" <<<"$files")
  ((${#python[@]})) || continue
  build_server
  setup_environment "$name"
  ".venv/$name/bin/python" -m pytest "${python[@]}" "${selection[@]}"
done
for name in one_node three_nodes; do
  mapfile -t python < <(grep "cluster/$name/" <<<"$files")
  ((${#python[@]})) || continue
  setup_environment vllm
  on_cluster "$name" "${python[@]}" "${selection[@]}"
done
