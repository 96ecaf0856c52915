{{- /* A service in dry run writes nothing, so the chart publishes its settings for every other machine. */ -}}
{{- if .Values.config.dryRun -}}
{{- $settings := dict "v" 1 "by" (printf "%s/%s" .Release.Namespace .Release.Name) -}}
{{- with .Values.config.protect }}{{ $_ := set $settings "protect" . }}{{ end -}}
{{- with (.Values.config.snapshot).retention }}{{ $_ := set $settings "retention" . }}{{ end -}}
{{- if or $settings.protect $settings.retention -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: ebs-janitor-settings
  namespace: {{ .Values.config.leaderElection.namespace | quote }}
  labels:
    {{- include "ebs-janitor.labels" . | nindent 4 }}
data:
  settings.yaml: |
    {{- toYaml $settings | nindent 4 }}
{{- end }}
{{- end }}
