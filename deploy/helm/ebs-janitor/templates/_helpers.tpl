{{- define "ebs-janitor.name" -}}
{{- if contains .Chart.Name .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-{{ .Chart.Name }}
{{- end -}}
{{- end }}

{{- define "ebs-janitor.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ebs-janitor.labels" -}}
{{ include "ebs-janitor.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/*
A role and its binding to the service account, cluster-wide unless given a namespace.
Takes a dict of root, name and namespace, and ends at `rules:` for the caller to list them.
`people` are further subjects, and with `peopleOnly` the service account is not one.
*/}}
{{- define "ebs-janitor.grant" -}}
{{- $account := include "ebs-janitor.name" .root -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "ebs-janitor.grantMetadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $account }}-{{ .name }}
subjects:
  {{- if not .peopleOnly }}
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ .root.Release.Namespace | quote }}
  {{- end }}
  {{- with .people }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "ebs-janitor.grantMetadata" . }}
rules:
{{- end }}

{{- define "ebs-janitor.grantMetadata" -}}
metadata:
  name: {{ include "ebs-janitor.name" .root }}-{{ .name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "ebs-janitor.labels" .root | nindent 4 }}
{{- end }}
