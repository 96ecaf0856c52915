apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "ebs-janitor.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ebs-janitor.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
