#!/usr/bin/env bash
# Writes each NAME.txt here from its NAME.in, with the client's own dependencies.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."
source scripts/setup.sh
for wanted in testbed/environments/*.in; do
  lock=${wanted%.in}.txt
  # verl pins an older Transformers.
  grep -v ^sglang "$wanted" | uv_pip compile - client-python/pyproject.toml \
    --overrides <(grep ^transformers client-python/constraints.txt) \
    --python-version 3.11 --no-header --no-annotate --quiet >"$lock"
  sed -n /^sglang/p "$wanted" >>"$lock"
done
