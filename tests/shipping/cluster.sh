# shellcheck shell=bash
# The manual's installation steps, against a real control plane on loopback. It has no nodes, so
# pods are admitted but never run.

chart=deploy/helm/ebs-janitor

free_port() {
  python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# eventually COMMAND...
eventually() {
  for _ in {1..120}; do
    if "$@" >/dev/null 2>&1; then
      return
    fi
    sleep 1
  done
  "$@"
}

start_cluster() {
  local etcd port key=$SCRATCH/service-account.key
  etcd=http://127.0.0.1:$(free_port)
  port=$(free_port)
  openssl genrsa -out "$key" 2048
  echo admin,admin,1,system:masters >"$SCRATCH/tokens.csv"
  trap 'jobs -p | xargs kill -KILL; wait' EXIT

  export KUBECONFIG=$SCRATCH/admin.kubeconfig KUBECACHEDIR=$SCRATCH/cache
  etcd --data-dir="$SCRATCH/etcd" --listen-client-urls="$etcd" --advertise-client-urls="$etcd" \
    --listen-peer-urls="http://127.0.0.1:$(free_port)" &>"$SCRATCH/etcd.log" &
  kube-apiserver --etcd-servers="$etcd" --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
    --secure-port="$port" --endpoint-reconciler-type=none --cert-dir="$SCRATCH/certs" \
    --token-auth-file="$SCRATCH/tokens.csv" --authorization-mode=RBAC \
    --service-account-key-file="$key" --service-account-signing-key-file="$key" \
    --service-account-issuer=test --service-cluster-ip-range=10.96.0.0/16 &>"$SCRATCH/api.log" &

  kubectl config set-cluster test --server="https://127.0.0.1:$port" \
    --certificate-authority="$SCRATCH/certs/apiserver.crt"
  kubectl config set-credentials admin --token=admin
  kubectl config set-context test --cluster=test --user=admin
  kubectl config use-context test
  eventually kubectl get namespace default kube-system

  local plain_http_off=()
  if kube-controller-manager --help | grep -E '^ +--port ' >/dev/null; then
    plain_http_off=(--port=0)
  fi
  kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 \
    --controllers=deployment,replicaset,serviceaccount-token "${plain_http_off[@]}" \
    --service-account-private-key-file="$key" &>"$SCRATCH/controllers.log" &
}

has_two_pods() {
  [[ $(kubectl --namespace janitor get pods --output name | wc -l) == 2 ]]
}

# The priority level that the API server gives to the service account's read of the Lease.
priority_of_lease_requests() {
  local uid
  sleep 2
  uid=$(kubectl --as system:serviceaccount:janitor:ebs-janitor --namespace kube-system get lease ebs-janitor -v=8 2>&1 |
    grep -A20 'leases/ebs-janitor' | sed -n 's/.*Prioritylevel-Uid: *//p' | sed -n 1p || true)
  kubectl get prioritylevelconfigurations --output json |
    jq --raw-output --arg uid "$uid" '.items[].metadata | select(.uid == $uid).name'
}

test_chart_installs_under_the_restricted_pod_security_standard() {
  start_cluster
  kubectl create namespace janitor
  kubectl label namespace janitor pod-security.kubernetes.io/enforce=restricted
  helm install ebs-janitor "$chart" --namespace janitor
  eventually has_two_pods

  # The Prometheus operator's kinds are not served here.
  helm upgrade ebs-janitor "$chart" --namespace janitor --values tests/shipping/every-value.yaml \
    --set podMonitor.enabled=false,prometheusRule.rules=
  same leader-election "$(priority_of_lease_requests)"
  # The end-to-end tests run the hook, which needs an account.
  helm uninstall ebs-janitor --namespace janitor --no-hooks
  same '' "$(kubectl get clusterroles,roles --all-namespaces --output name \
    --selector app.kubernetes.io/name=ebs-janitor)"
}

test_host_kubeconfig_is_self_contained_and_has_only_the_chart_roles() {
  local host=(kubectl --kubeconfig "$SCRATCH/host.kubeconfig")
  start_cluster
  refuses '"ebs-janitor" not found' deploy/host-kubeconfig

  helm install ebs-janitor "$chart" --namespace kube-system --set replicas=0
  deploy/host-kubeconfig >"$SCRATCH/host.kubeconfig"
  same certificate-authority-data,server \
    "$(yq '.clusters[0].cluster | keys | sort | join(",")' "$SCRATCH/host.kubeconfig")"
  "${host[@]}" get persistentvolumes
  refuses Forbidden "${host[@]}" get secrets
  refuses Forbidden "${host[@]}" delete persistentvolume absent

  helm upgrade ebs-janitor "$chart" --namespace kube-system --reuse-values --set config.dryRun=false
  eventually "${host[@]}" auth can-i delete persistentvolumes
}
