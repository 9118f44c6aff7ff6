#!/usr/bin/env bash
# For aarch64.sh: builds both wheels, installs them, and syncs over each transport.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

./torchstore wheels "$work"
python3 -m venv --system-site-packages --without-pip "$work/venv"
"$work/venv/bin/python" -m pip install --quiet --no-deps --no-index "$work"/*.whl
"$work/venv/bin/python" integration-tests/python/programs/every_transport.py
