{{- /* A dry run has taken nothing over. With no replicas the janitors are on hosts, and no image is pulled. */ -}}
{{- if and (not .Values.config.dryRun) .Values.replicas -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "ebs-janitor.name" . | trunc 53 | trimSuffix "-" }}-uninstall
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ebs-janitor.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    # The Job outlives the release for a day, because its log lists what stays.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 1
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        # Not the service's name, or its Deployment and PodMonitor would select this pod.
        app.kubernetes.io/name: {{ .Chart.Name }}-uninstall
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "ebs-janitor.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{- include "ebs-janitor.container" . | nindent 10 }}
          args: [--config, /etc/ebs-janitor/config.yaml, uninstall, --yes]
{{- end }}
