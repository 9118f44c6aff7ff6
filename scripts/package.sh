#!/usr/bin/env bash
# Builds the two wheels, or the distribution's archive, in dist or the given folder.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "$0")")")
if (($# > 2)) || [[ ${2:-} == -* ]]; then
  echo "Usage: ./torchstore $1 [FOLDER]" >&2
  [[ $2 == @(-h|--help) ]] && exit
  exit 2
fi
folder=$(realpath -m "${2:-$root/dist}")
mkdir -p "$folder"
cd "$root"
source scripts/setup.sh
version=$(sed -n 's/^version = "\(.*\)"/\1/p' cli/pyproject.toml)

if [[ $1 == wheels ]]; then
  python=${TORCHSTORE_PYTHON:-$(find_python)}
  echo "Building the wheels..." >&2
  quietly "$python" -m pip wheel --no-deps --wheel-dir "$folder" ./client-python ./cli
  ls "$folder"/torchstore_{client,server}-"$version"-*.whl
else
  tar --create --owner=0 --group=0 --exclude=sources.sha256 --directory "${DIST%/*}" torchstore |
    gzip --fast >"$folder/torchstore-$version.tar.gz"
  echo "$folder/torchstore-$version.tar.gz"
fi
