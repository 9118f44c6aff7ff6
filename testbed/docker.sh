#!/usr/bin/env bash
# Runs a command beside a Docker engine of its own, and then removes the engine with all that it
# holds. The command gets DOCKER_HOST, and in DOCKER_NETWORK_NAMESPACE the network namespace from
# which containers can be reached. No image can be pulled. Needs root and Debian's docker.io.
set -euo pipefail
self=$(readlink -f "$0")
# shellcheck source=testbed/namespaces.sh
source "$(dirname "$self")/namespaces.sh"

fail() { echo "docker.sh: $1" >&2; exit 1; }

if [[ ${1:-} == --engine ]]; then
  isolate_init
  mount -t tmpfs tmpfs /opt
  rm -f /etc/docker/daemon.json
  dockerd --host "unix://$STATE/docker.sock" --data-root "$STATE/data" --iptables=false \
    --exec-opt native.cgroupdriver=cgroupfs --oom-score-adjust="$(</proc/self/oom_score_adj)" &
  wait $!
  exit
fi

(($#)) || fail "usage: docker.sh COMMAND..."
for program in dockerd:docker.io docker:docker.io ip:iproute2 setpriv:util-linux; do
  command -v "${program%:*}" >/dev/null || fail "${program%:*} is missing: install ${program#*:}"
done
unshare --net --mount true 2>/dev/null || fail "it needs root, to make namespaces"

STATE=$(mktemp -d -t torchstore-docker-XXXXXX)
trap 'isolate_down && rm -rf "$STATE"' EXIT
isolate_up "$self" --engine

export DOCKER_HOST=unix://$STATE/docker.sock DOCKER_CONFIG=$STATE/config
unset DOCKER_CONTEXT DOCKER_TLS_VERIFY
until docker info >/dev/null 2>&1; do
  if ((SECONDS > 60)) || ! kill -0 "$ISOLATED_PID" 2>/dev/null; then
    tail -n 20 "$STATE/log" >&2
    fail "the engine did not start"
  fi
  sleep 0.2
done
DOCKER_NETWORK_NAMESPACE=$(isolated_network) "$@"
