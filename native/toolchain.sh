#!/usr/bin/env bash
# Runs Python with what requirements.txt names, which it installs into the user's cache once.
set -euo pipefail
requirements=$(dirname "$(readlink -f "$0")")/requirements.txt
digest=$(sha256sum <"$requirements")
folder=${XDG_CACHE_HOME:-$HOME/.cache}/torchstore/toolchain-$(uname -m)-${digest::12}

mkdir -p "$folder"
(
  flock 3
  [[ ! -f $folder/complete ]] || exit 0
  python3 -m pip install --quiet --no-compile --upgrade --target "$folder" -r "$requirements" ||
    { echo "torchstore: building the native library needs python3 with pip." >&2 && exit 1; }
  touch "$folder/complete"
) 3>"$folder/lock"
PYTHONPATH=$folder exec python3 "$@"
