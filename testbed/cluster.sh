#!/usr/bin/env bash
# Runs a command beside a Kubernetes cluster, and then removes the cluster. Each node has namespaces
# of its own, and the first has the control plane. The command runs in that node's network, which has
# no route out, and where the link to each other node has that node's name. It gets KUBECONFIG, and
# in CLUSTER a folder with the API server's `audit` of the operator's writes, and for each node its
# `containerd.sock` and the `pid` with which it ends.
#
#   cluster.sh [--nodes COUNT] [--ipv6] COMMAND...
#
# GPUs and RDMA devices are only counts, and nothing provisions disks. Needs root, and the programs
# that .ci/run installs.
set -euo pipefail
testbed=$(dirname "$(readlink -f "$0")")
# shellcheck source=testbed/namespaces.sh
source "$testbed/namespaces.sh"

fail() { echo "cluster.sh: $1" >&2; exit 1; }

nodes=1 family=4
for (( ; ; )); do
  case ${1:-} in
    --nodes) nodes=$2 && shift ;;
    --ipv6) family=6 ;;
    "" | -*) fail "usage: cluster.sh [--nodes COUNT] [--ipv6] COMMAND..." ;;
    *) break ;;
  esac
  shift
done
# Where .ci/run leaves those that it takes from conda-forge.
PATH=$PATH:${XDG_CACHE_HOME:-$HOME/.cache}/torchstore/cluster/bin
for program in etcd kube{-apiserver,-controller-manager,-scheduler,-proxy,let,ctl} helm coredns go \
  containerd runc busybox iptables conntrack openssl /usr/lib/cni/bridge; do
  command -v "$program" >/dev/null || fail "$program is missing: .ci/run installs it"
done
unshare --net --mount true 2>/dev/null || fail "it needs root, to make namespaces"
"$testbed/../images/build.sh" --tag test >/dev/null
PATH=$PATH:$(cd "$testbed/.." && source scripts/setup.sh && fetch_policy_enforcer)

CLUSTER=$(mktemp -d -t torchstore-cluster-XXXXXX)
pids=()

# A node's cgroup is named after its folder.
enter() {
  STATE=$CLUSTER/${CLUSTER##*-}-$1 ISOLATED_PID=${pids[$1]:-}
}

remove() {
  for n in "${!pids[@]}"; do enter "$n" && isolate_down; done
  rm -rf "$CLUSTER"
}

await_file() {
  until [[ -f $STATE/$1 ]]; do
    kill -0 "$ISOLATED_PID" 2>/dev/null || { tail -n 60 "$STATE/log" >&2; fail "the cluster did not start"; }
    sleep 0.1
  done
}

trap remove EXIT
for n in $(seq "$nodes"); do
  enter "$n"
  mkdir "$STATE"
  ln -s "$STATE" "$CLUSTER/node-$n"
  isolate_up "$testbed/cluster/node.sh" "$n" "$nodes" "$family"
  pids[n]=$ISOLATED_PID
  echo "$ISOLATED_PID" >"$STATE/pid"
  await_file isolated
  ((n > 1)) || first=$(isolated_network)
  ((n == 1)) || nsenter --net="$first" ip link add "node-$n" up master wire type veth peer wire netns "$ISOLATED_PID"
done
for n in $(seq "$nodes"); do enter "$n" && await_file ready; done
export CLUSTER KUBECONFIG=$CLUSTER/kubeconfig KUBECACHEDIR=$CLUSTER/cache
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
nsenter --net="$first" "$@"
