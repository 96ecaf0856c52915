apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ebs-janitor.name" . }}-config
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ebs-janitor.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
