{{- if (.Values.drill).subjects -}}
{{- $forPeople := dict "root" . "people" .Values.drill.subjects "peopleOnly" true -}}
{{ include "ebs-janitor.grant" (merge (dict "name" "drill") $forPeople) }}
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, create, patch, delete]
---
{{ include "ebs-janitor.grant" (merge (dict "name" "drill-claim" "namespace" (.Values.drill.namespace | default "default")) $forPeople) }}
  # RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    resourceNames: [ebs-janitor-drill]
    verbs: [delete]
---
{{ include "ebs-janitor.grant" (merge (dict "name" "drill-state" "namespace" .Values.config.leaderElection.namespace) $forPeople) }}
  # To ask the leader to skip the grace period, or to sweep when no janitor leads.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ebs-janitor-state]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ebs-janitor]
    verbs: [update]
---
{{ include "ebs-janitor.grant" (merge (dict "name" "drill-events" "namespace" "default") $forPeople) }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- end }}
