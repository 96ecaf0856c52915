{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "ebs-janitor.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ebs-janitor.labels" . | fromYaml | merge (dict) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  # Makes `job` ebs-janitor, by which the alerts tell that a replica is down.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "ebs-janitor.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
{{- end }}
{{- if .Values.prometheusRule.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "ebs-janitor.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ebs-janitor.labels" . | fromYaml | merge (dict) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  {{- .Values.prometheusRule.rules | nindent 2 }}
{{- end }}
