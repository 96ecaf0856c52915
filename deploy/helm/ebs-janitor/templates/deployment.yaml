apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "ebs-janitor.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ebs-janitor.labels" . | nindent 4 }}
    {{- if include (print .Template.BasePath "/settings.yaml") . | trim }}
    # Tells a user who may not read the ConfigMap ebs-janitor-settings that it exists.
    ebs-janitor/publishes-settings: "true"
    {{- end }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    # Stop every old pod at once: a change that protects more must not wait for new pods to be ready.
    rollingUpdate:
      maxUnavailable: 100%
  selector:
    matchLabels:
      {{- include "ebs-janitor.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ebs-janitor.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ toYaml .Values.config | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "ebs-janitor.pod" . | nindent 6 }}
      containers:
        - {{- include "ebs-janitor.container" . | nindent 10 }}
          args: [--config, /etc/ebs-janitor/config.yaml, --log-format, {{ .Values.logFormat }}]
          ports:
            - name: http
              containerPort: {{ .Values.config.listen | splitList ":" | last }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            timeoutSeconds: 5
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "ebs-janitor.selector" . | nindent 20 }}
