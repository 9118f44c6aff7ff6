# shellcheck shell=bash
# Sourced by node.sh, for the first node.

credentials() {
  local token
  token=$(openssl rand -hex 16)
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=kubernetes -keyout key \
    -out "$CERTIFICATE" -addext "subjectAltName=IP:127.0.0.1,IP:${SERVICES%0/*}1,IP:$FIRST" 2>/dev/null
  echo "$token,admin,admin,system:masters" >tokens
  kubectl config set-cluster own --server="https://$FIRST_IN_URL:6443" --certificate-authority="$CERTIFICATE"
  kubectl config set-credentials admin --token="$token"
  kubectl config set-context own --cluster=own --user=admin
  kubectl config use-context own
}

control_plane() {
  credentials
  cat >audit.yaml <<END
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, resources: [{group: coordination.k8s.io}]}
  - {level: Metadata, userGroups: ["system:serviceaccounts"], verbs: [create, update, patch, delete]}
END
  start etcd --data-dir=/var/lib/etcd
  start kube-apiserver --etcd-servers=http://localhost:2379 --advertise-address="$FIRST" \
    --service-cluster-ip-range="$SERVICES" --authorization-mode=RBAC --token-auth-file=tokens \
    --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
    --tls-cert-file="$CERTIFICATE" --tls-private-key-file=key --service-account-issuer=own \
    --service-account-key-file=key --service-account-signing-key-file=key \
    --kubelet-client-certificate="$CERTIFICATE" --kubelet-client-key=key \
    --kubelet-preferred-address-types=InternalIP --audit-policy-file=audit.yaml \
    --audit-log-path="$CLUSTER/audit"
  await kubectl get --raw /readyz
  local shared=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 --kube-api-qps=200)
  start kube-controller-manager "${shared[@]}" --service-account-private-key-file=key \
    --root-ca-file="$CERTIFICATE" --flex-volume-plugin-dir="$STATE/plugins" --pvclaimbinder-sync-period=1s
  start kube-scheduler "${shared[@]}"
  printf '.:53 {\nbind %s\nkubernetes cluster.local {\nkubeconfig %s own\n}\ntemplate ANY ANY svc {\nrcode NXDOMAIN\n}\n}\n' \
    "$FIRST" "$KUBECONFIG" >Corefile
  start coredns
  await kubectl get serviceaccount default
  touch "$CLUSTER/serving"
}
