{{- if not .Values.config.dryRun -}}
{{ include "ebs-janitor.grant" (dict "root" . "name" "enforce") }}
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [patch, delete]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [patch, delete]
  # To warn that a claim will expire, and to take the warning back, also once idle.action is report again.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [patch]
---
{{ include "ebs-janitor.grant" (dict "root" . "name" "enforce-state" "namespace" .Values.config.leaderElection.namespace) }}
  # RBAC cannot limit `create` to a name.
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
{{ include "ebs-janitor.grant" (dict "root" . "name" "enforce-events" "namespace" "default") }}
  # Events about PVs and Nodes, which have no namespace, belong in `default`.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- if eq ((.Values.config.idle).action | toString) "delete" }}
---
{{ include "ebs-janitor.grant" (dict "root" . "name" "idle-claims") }}
  - apiGroups: [""]
    resources: [persistentvolumeclaims, pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- end }}
{{- if eq .Values.config.stuckPods.action "delete" }}
---
{{ include "ebs-janitor.grant" (dict "root" . "name" "stuck-pods") }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- end }}
{{- end }}
