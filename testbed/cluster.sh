#!/usr/bin/env bash
# Runs a command beside a Kubernetes cluster of one node, and then removes the cluster. The command
# runs in the cluster's network, which has no route out, with KUBECONFIG set and the API server's
# record of the operator's writes in CLUSTER_AUDIT. The node has the project's images with the tag
# "test", and "localhost/busybox:test". Its GPUs and RDMA devices are only counts, nothing enforces
# a NetworkPolicy, and nothing provisions disks. Needs root, and the programs that .ci/run installs.
set -euo pipefail
self=$(readlink -f "$0")
repository=$(dirname "$self")/..
# shellcheck source=testbed/namespaces.sh
source "$(dirname "$self")/namespaces.sh"
NODE_IP=10.244.0.1

fail() { echo "cluster.sh: $1" >&2; exit 1; }
start() { "$@" >"logs/$1" 2>&1 & }

await() {
  local end=$((SECONDS + 180))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { tail -n 5 logs/* >&2; fail "never passed: $*"; }
    sleep 0.2
  done
}

network() {
  hostname node
  rm -f /etc/hosts /etc/resolv.conf
  echo '127.0.0.1 localhost node' >/etc/hosts
  echo "nameserver $NODE_IP" >/etc/resolv.conf
  ip link add pods address 02:00:00:00:00:01 type bridge
  ip address add "$NODE_IP/24" dev pods
  ip link set pods up
  ip route add 10.96.0.0/16 dev pods
  # Both belong to this network namespace.
  echo 1 | tee /proc/sys/net/{ipv4/ip_forward,bridge/bridge-nf-call-iptables} >/dev/null
}

control_plane() {
  local token
  token=$(openssl rand -hex 16)
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=kubernetes -keyout key -out certificate \
    -addext "subjectAltName=IP:127.0.0.1,IP:10.96.0.1,IP:$NODE_IP" 2>/dev/null
  echo "$token,admin,admin,system:masters" >tokens
  kubectl config set-cluster own --server=https://127.0.0.1:6443 --certificate-authority="$STATE/certificate"
  kubectl config set-credentials admin --token="$token"
  kubectl config set-context own --cluster=own --user=admin
  kubectl config use-context own
  cat >audit.yaml <<END
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, resources: [{group: coordination.k8s.io}]}
  - {level: Metadata, userGroups: ["system:serviceaccounts"], verbs: [create, update, patch, delete]}
END
  start etcd --data-dir=/var/lib/etcd
  start kube-apiserver --etcd-servers=http://localhost:2379 --advertise-address="$NODE_IP" \
    --service-cluster-ip-range=10.96.0.0/16 --authorization-mode=RBAC --token-auth-file=tokens \
    --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
    --tls-cert-file=certificate --tls-private-key-file=key --service-account-issuer=own \
    --service-account-key-file=key --service-account-signing-key-file=key \
    --kubelet-client-certificate=certificate --kubelet-client-key=key \
    --kubelet-preferred-address-types=InternalIP --audit-policy-file=audit.yaml --audit-log-path=audit
  await kubectl get --raw /readyz
  local shared=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 --kube-api-qps=200)
  start kube-controller-manager "${shared[@]}" --service-account-private-key-file=key \
    --root-ca-file=certificate --flex-volume-plugin-dir="$STATE/plugins" --pvclaimbinder-sync-period=1s
  start kube-scheduler "${shared[@]}"
}

# Imports busybox under that name, to run `sleep`.
import_busybox() {
  local digest
  digest=$(sha256sum <busybox/layer.tar)
  printf '{"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]},
    "config": {"Env": ["PATH=/sbin"], "Cmd": ["sleep", "1000000"]}}' "${digest%% *}" >busybox/config.json
  printf '[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": ["%s"]}]' "$1" >busybox/manifest.json
  tar -C busybox -c manifest.json config.json layer.tar | ctr -n k8s.io images import -
}

runtime() {
  mkdir -p cni busybox/root/{etc,sbin}
  cat >cni/pods.conflist <<END
{"name": "pods", "cniVersion": "1.0.0", "plugins": [{
  "type": "bridge", "bridge": "pods", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "10.96.0.0/16"}]}}]}
END
  cat >containerd.toml <<END
version = 2
root = "$STATE/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:test"
disable_apparmor = true
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$STATE/cni"}
END
  start containerd --config=containerd.toml
  cp "$(type -P busybox)" busybox/root/sbin/
  for applet in cat cmp head sh sleep; do ln -s busybox "busybox/root/sbin/$applet"; done
  tar -C busybox/root -cf busybox/layer.tar .
  await ctr version
  import_busybox localhost/busybox:test
  for name in operator controller volume; do
    ctr -n k8s.io images import "$repository/images/target/$name.tar"
    ctr -n k8s.io images tag localhost/torchstore/$name:{test,next}
  done
}

node() {
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $STATE/certificate}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: $STATE/plugins
# It must neither change the machine nor judge it.
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
END
  start kubelet --config=kubelet.yaml --kubeconfig="$KUBECONFIG" --node-ip="$NODE_IP" --root-dir="$STATE/kubelet"
  start kube-proxy --kubeconfig="$KUBECONFIG" --cluster-cidr=10.244.0.0/24 --conntrack-max-per-core=0 \
    --oom-score-adj=0
  printf '.:53 {\nbind %s\nkubernetes cluster.local {\nkubeconfig %s own\n}\ntemplate ANY ANY svc {\nrcode NXDOMAIN\n}\n}\n' \
    "$NODE_IP" "$KUBECONFIG" >Corefile
  start coredns
  await kubectl wait --for=condition=Ready node/node --timeout=0
  await kubectl get serviceaccount default
  kubectl patch node/node --subresource=status --type=merge \
    --patch='{"status": {"capacity": {"nvidia.com/gpu": "2", "rdma/hca": "8"}}}'
}

if [[ ${1:-} == --inside ]]; then
  isolate_init
  export KUBECONFIG=$STATE/kubeconfig
  cd "$STATE"
  mkdir logs
  network
  runtime &
  imports=$!
  control_plane
  wait "$imports"
  node
  touch ready
  # As PID 1, it has to collect every orphan.
  while :; do sleep 1d & wait $! || true; done
fi

(($#)) || fail "usage: cluster.sh COMMAND..."
for program in etcd kube{-apiserver,-controller-manager,-scheduler,-proxy,let,ctl} helm coredns containerd \
  runc busybox iptables conntrack openssl /usr/lib/cni/bridge; do
  command -v "$program" >/dev/null || fail "$program is missing: .ci/run installs it"
done
unshare --net --mount true 2>/dev/null || fail "it needs root, to make namespaces"
"$repository/images/build.sh" --tag test >/dev/null

STATE=$(mktemp -d -t torchstore-cluster-XXXXXX)
trap 'isolate_down && rm -rf "$STATE"' EXIT
isolate_up "$self" --inside
until [[ -f $STATE/ready ]]; do
  kill -0 "$ISOLATED_PID" 2>/dev/null || { tail -n 60 "$STATE/log" >&2; fail "the cluster did not start"; }
  sleep 0.2
done
export KUBECONFIG=$STATE/kubeconfig CLUSTER_AUDIT=$STATE/audit KUBECACHEDIR=$STATE/cache
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
nsenter --net="$(isolated_network)" "$@"
