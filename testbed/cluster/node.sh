#!/usr/bin/env bash
# node.sh NUMBER COUNT FAMILY: one node of cluster.sh, as PID 1 of its namespaces. It has the
# project's images with the tags "test" and "next", and "localhost/busybox:test".
set -euo pipefail
testbed=$(dirname "$(readlink -f "$0")")/..
# shellcheck source=testbed/namespaces.sh
source "$testbed/namespaces.sh"
# shellcheck source=testbed/cluster/control-plane.sh
source "$testbed/cluster/control-plane.sh"

number=$1 count=$2 family=$3
if ((family == 4)); then
  NODE=10.0.0.%s NODE_PODS=10.244.%s.0/24 PODS=10.244.0.0/16 SERVICES=10.96.0.0/16 LINK_BITS=24
  FIRST=10.0.0.1 FIRST_IN_URL=$FIRST iptables=iptables
else
  NODE=fd00::%s NODE_PODS=fd00:244:%s::/64 PODS=fd00:244::/32 SERVICES=fd00:96::0/112 LINK_BITS=64
  FIRST=fd00::1 FIRST_IN_URL=[$FIRST] iptables=ip6tables
fi
CLUSTER=${STATE%/*}
CERTIFICATE=$CLUSTER/certificate
name=node-$number address=${NODE/\%s/$number}
export KUBECONFIG=$CLUSTER/kubeconfig CONTAINERD_ADDRESS=$STATE/containerd.sock

start() { "$@" >"logs/$1" 2>&1 & }

await() {
  local end=$((SECONDS + 240))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { tail -n 5 logs/*; echo "never passed: $*"; exit 1; }
    sleep 0.2
  done
}

network() {
  hostname "$name"
  rm -f /etc/hosts /etc/resolv.conf
  echo "127.0.0.1 localhost $name" >/etc/hosts
  echo "nameserver $FIRST" >/etc/resolv.conf
  # These belong to this network namespace. Of its bridges, only the pods' is filtered.
  echo 1 | tee /proc/sys/net/{ipv4/ip_forward,ipv6/conf/all/forwarding} >/dev/null
  echo 0 | tee /proc/sys/net/{bridge/bridge-nf-call-ip{,6}tables,ipv6/conf/default/accept_dad} >/dev/null
  ip link add pods address 02:00:00:00:00:01 type bridge "nf_call_$iptables" 1
  ((number > 1)) || ip link add wire address 02:00:00:00:00:02 type bridge
  touch isolated
  await ip link set wire up
  ip address add "$address/$LINK_BITS" dev wire
  ip route add "$SERVICES" dev wire
  for other in $(seq "$count"); do
    ((other == number)) || ip route add "${NODE_PODS/\%s/$other}" via "${NODE/\%s/$other}"
  done
}

# Imports busybox under that name, to run `sleep`.
import_busybox() {
  local digest
  mkdir -p busybox/root/{etc,sbin}
  cp "$(type -P busybox)" busybox/root/sbin/
  for applet in cat cmp head nc sh sleep true; do ln -s busybox "busybox/root/sbin/$applet"; done
  tar -C busybox/root -cf busybox/layer.tar .
  digest=$(sha256sum <busybox/layer.tar)
  printf '{"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]},
    "config": {"Env": ["PATH=/sbin"], "Cmd": ["sleep", "1000000"]}}' "${digest%% *}" >busybox/config.json
  printf '[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": ["%s"]}]' "$1" >busybox/manifest.json
  tar -C busybox -c manifest.json config.json layer.tar | ctr -n k8s.io images import -
}

runtime() {
  mkdir cni
  cat >cni/pods.conflist <<END
{"name": "pods", "cniVersion": "1.0.0", "plugins": [{
  "type": "bridge", "bridge": "pods", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "${NODE_PODS/\%s/$number}"}}]}
END
  cat >containerd.toml <<END
version = 2
root = "$STATE/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc = {address = "$CONTAINERD_ADDRESS"}
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:test"
disable_apparmor = true
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$STATE/cni"}
END
  start containerd --config=containerd.toml
  await ctr version
  import_busybox localhost/busybox:test
  for image in operator controller volume; do
    ctr -n k8s.io images import "$testbed/../images/target/$image.tar"
    ctr -n k8s.io images tag localhost/torchstore/$image:{test,next}
  done
}

# Its own rules need nftables' `queue`, which some kernels lack. Under another node's name they match
# nothing, and iptables sends it each pod's new connections. The tests' process is no pod, and gets in.
enforce_policies() {
  local account=/run/secrets/kubernetes.io/serviceaccount
  mkdir -p $account
  cp "$CERTIFICATE" $account/ca.crt
  cut -d , -f 1 "$CLUSTER/node-1/tokens" | tr -d '\n' >$account/token
  KUBERNETES_SERVICE_HOST=$FIRST KUBERNETES_SERVICE_PORT=6443 \
    start kube-network-policies --hostname-override=none --disable-nri --netfilter-bug-1766-fix=false --nfqueue-id=100
  await grep -qw 100 /proc/net/netfilter/nfnetlink_queue
  $iptables -t mangle -A FORWARD -s "$PODS" -p tcp -m conntrack --ctstate NEW -j NFQUEUE --queue-num 100
}

join() {
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $CERTIFICATE}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: ["$FIRST"]
clusterDomain: cluster.local
resolvConf: ""
containerRuntimeEndpoint: unix://$CONTAINERD_ADDRESS
volumePluginDir: $STATE/plugins
# It must neither change the machine nor judge it.
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
END
  start kubelet --config=kubelet.yaml --kubeconfig="$KUBECONFIG" --node-ip="$address" --root-dir="$STATE/kubelet"
  enforce_policies
  await kubectl wait --for=condition=Ready "node/$name" --timeout=10s
  start kube-proxy --kubeconfig="$KUBECONFIG" --cluster-cidr="$PODS" --conntrack-max-per-core=0 --oom-score-adj=0
  kubectl patch "node/$name" --subresource=status --type=merge \
    --patch='{"status": {"capacity": {"nvidia.com/gpu": "2", "rdma/hca": "8"}}}'
}

isolate_init
cd "$STATE"
mkdir logs
network
runtime &
imports=$!
((number > 1)) || control_plane
wait "$imports"
await test -f "$CLUSTER/serving"
join
touch ready
# As PID 1, it has to collect every orphan.
while :; do sleep 1d & wait $! || true; done
