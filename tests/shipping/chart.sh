# shellcheck shell=bash
# The Helm chart. The end-to-end tests run the janitor under its roles; these show that the roles
# grant nothing more.

chart=deploy/helm/ebs-janitor

render() {
  helm template ebs-janitor "$chart" --namespace janitor "$@"
}

# query KIND FILTER HELM_ARGUMENT...: a jq filter over each rendered object of that kind.
query() {
  render "${@:3}" | yq --output-format=json | jq --raw-output --compact-output "select(.kind == \"$1\") | $2"
}

# One line for each verb that a rendered role grants: scope, verb, resource and name.
grants() {
  render "$@" | yq --output-format=json | jq --raw-output '
    (.metadata.namespace // "cluster") as $scope
    | .rules[]?
    | "\($scope) \(.verbs[]) \(.resources[])\(.resourceNames[]? // "" | sub("^(?=.)"; "/"))"' | LC_ALL=C sort
}

grants_beyond_audit() {
  LC_ALL=C comm -13 <(grants) <(grants "$@")
}

test_chart_passes_helm_lint() {
  helm lint --strict "$chart"
  helm lint --strict "$chart" --values tests/shipping/every-value.yaml
}

test_chart_has_the_version_of_the_crate() {
  same "$(crate_version) $(crate_version)" "$(yq '.version + " " + .appVersion' "$chart/Chart.yaml")"
}

test_default_install_is_a_dry_run_that_can_only_read() {
  same true "$(query ConfigMap '.data["config.yaml"]' | yq .dryRun)"
  same $'get\nlist\nwatch' "$(grants | cut -d' ' -f2 | sort -u)"
  same 'cluster get nodes
cluster list configmaps/ebs-janitor-settings
cluster list configmaps/ebs-janitor-state
kube-system get configmaps/ebs-janitor-settings
kube-system get configmaps/ebs-janitor-state
kube-system get leases/ebs-janitor' "$(grants | grep -E ' get |configmaps|secrets|\*')"
}

test_enforcing_adds_only_the_writes_of_a_sweep() {
  same 'cluster delete persistentvolumes
cluster delete volumeattachments
cluster patch persistentvolumeclaims
cluster patch persistentvolumes
cluster patch volumeattachments
default create events
kube-system create configmaps
kube-system create leases
kube-system update configmaps/ebs-janitor-state
kube-system update leases/ebs-janitor' "$(grants_beyond_audit --set config.dryRun=false)"
}

test_pod_deletion_is_granted_only_when_it_would_be_used() {
  same "$(grants)" "$(grants --set config.stuckPods.action=delete)"
  same $'cluster create events\ncluster delete pods' "$(LC_ALL=C comm -13 \
    <(grants --set config.dryRun=false) \
    <(grants --set config.dryRun=false,config.stuckPods.action=delete))"
}

test_claim_deletion_is_granted_only_when_it_would_be_used() {
  same "$(grants)" "$(grants --set config.idle.action=delete)"
  same $'cluster create events\ncluster delete persistentvolumeclaims\ncluster delete pods' "$(LC_ALL=C comm -13 \
    <(grants --set config.dryRun=false) \
    <(grants --set config.dryRun=false,config.idle.action=delete))"
}

test_the_roles_of_a_drill_go_to_its_people_and_never_to_the_service() {
  local person=(--set 'drill.subjects[0].kind=User,drill.subjects[0].name=sre')
  local subjects='select(.metadata.name | contains("drill")) | .subjects'
  same '[{"kind":"User","name":"sre"}]' \
    "$({ query RoleBinding "$subjects" "${person[@]}" && query ClusterRoleBinding "$subjects" "${person[@]}"; } | sort -u)"
  same 'default delete persistentvolumeclaims/ebs-janitor-drill' \
    "$(grants_beyond_audit "${person[@]}" | grep 'delete persistentvolumeclaims')"
}

# `helm upgrade --reuse-values` gives a chart none of the defaults that the installed release lacked.
test_it_renders_without_the_values_that_an_earlier_release_lacked() {
  same "$(render --set config.dryRun=false | grep -c '^kind:')" \
    "$(render --set config.dryRun=false,config.idle=null,drill=null,flowSchema=null | grep -c '^kind:')"
}

test_restoring_adds_only_the_creation_of_pvs() {
  same 'cluster create persistentvolumes' "$(grants_beyond_audit --set allowRestore=true)"
}

test_a_role_is_assumed_with_a_projected_token() {
  same '["role","/var/run/secrets/aws-web-identity/token","/var/run/secrets/aws-web-identity",{"path":"token","audience":"openshift"}]' \
    "$(query Deployment '.spec.template.spec
      | [(.containers[].env[] | select(.name | startswith("AWS")).value),
         (.containers[].volumeMounts[] | select(.name == "aws-web-identity").mountPath),
         (.volumes[] | select(.name == "aws-web-identity").projected.sources[].serviceAccountToken)]' \
      --set awsWebIdentity.roleArn=role)"
}

test_state_roles_follow_the_lease_namespace() {
  same elsewhere "$(grants --set config.dryRun=false,config.leaderElection.namespace=elsewhere |
    grep -E 'leases|configmaps' | grep -v '^cluster list .*/' | cut -d' ' -f1 | sort -u)"
}

test_pods_run_unprivileged_with_no_fixed_user() {
  same '{"runAsNonRoot":true,"seccompProfile":{"type":"RuntimeDefault"}}
{"allowPrivilegeEscalation":false,"readOnlyRootFilesystem":true,"capabilities":{"drop":["ALL"]}}' \
    "$(query Deployment '.spec.template.spec | .securityContext, .containers[].securityContext')"
  # Without runAsUser, the kubelet accepts runAsNonRoot only from an image with a numeric user.
  grep -E '^USER [1-9][0-9]*(:[0-9]+)?$' deploy/Containerfile
}

test_probes_follow_the_listening_port() {
  same '[{"name":"http","containerPort":9000},"http","http"]' "$(query Deployment \
    '.spec.template.spec.containers[] | [.ports[], (.livenessProbe, .readinessProbe).httpGet.port]' \
    --set-string 'config.listen=[::]:9000')"
}

test_changed_configuration_replaces_the_pods() {
  local before after
  before=$(query Deployment .spec.template)
  after=$(query Deployment .spec.template --set config.gracePeriod=1h)
  [[ $before != "$after" ]]
}

test_alert_rules_arrive_unchanged() {
  same "$(yq --output-format=json --indent=0 . deploy/prometheus/alerts.yaml)" \
    "$(query PrometheusRule .spec --set-file prometheusRule.rules=deploy/prometheus/alerts.yaml)"
}

test_mistaken_values_are_refused_by_name() {
  refuses dryRun render --set dryRun=false
  refuses dryRun render --set-string config.dryRun=false
  refuses dryRun render --set config.dryRun=null
  refuses listen render --set config.listen=127.0.0.1:9750
  refuses action render --set config.stuckPods.action=remove
}

test_a_misspelt_key_is_refused_by_name() {
  refuses protcet render --set 'config.protcet.namespaces={payments}'
  refuses namespace render --set 'config.protect.namespace={payments}'
  refuses perSecnod render --set config.limits.writes.perSecnod=1
}

test_the_chart_knows_every_key_of_the_configuration() {
  # shellcheck disable=SC2016
  local tree='def tree($root): (if has("$ref") then $root["$defs"][.["$ref"] | split("/")[-1]] else . end)
    | if .additionalProperties == false then .properties | map_values(tree($root)) else null end;'
  same "$(jq --sort-keys "$tree tree(.)" config/config.schema.json)" \
    "$(jq --sort-keys "$tree .properties.config | tree(.)" "$chart/values.schema.json")"
}

test_settings_are_published_only_for_a_dry_run() {
  local values=(--namespace kube-system --set 'config.protect.namespaces={prod-*},config.snapshot.retention=30d'
    --set-string config.protect.tags.backup=true)
  local filter='.data["settings.yaml"] // empty'
  same "$(<tests/golden/v1/chart-settings.yaml)" "$(query ConfigMap "$filter" "${values[@]}")"
  same '' "$(query ConfigMap "$filter" "${values[@]}" --set config.dryRun=false)"

  local label='.metadata.labels["ebs-janitor/publishes-settings"] // empty'
  same true "$(query Deployment "$label" "${values[@]}" --set replicas=0)"
  same '' "$(query Deployment "$label")$(query Deployment "$label" "${values[@]}" --set config.dryRun=false)"
}

test_the_uninstall_hook_is_only_for_pods_that_write_and_has_their_access() {
  local access='.spec.template.spec | [.serviceAccountName, .securityContext, .volumes,
    (.containers[] | .image, .env, .securityContext, .volumeMounts)]'
  local values=(--values tests/shipping/every-value.yaml)
  same "$(query Deployment "$access" "${values[@]}")" "$(query Job "$access" "${values[@]}")"
  same '' "$(query Job .kind)$(query Job .kind --set config.dryRun=false,replicas=0)"
}
