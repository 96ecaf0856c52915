{{/* What the pods of the service and of the uninstall hook have in common. */}}
{{- define "ebs-janitor.pod" -}}
serviceAccountName: {{ include "ebs-janitor.name" . }}
enableServiceLinks: false
# Stopping takes up to 30 s.
terminationGracePeriodSeconds: 45
# No runAsUser: OpenShift assigns one, and elsewhere the image's own applies.
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
volumes:
  - name: config
    configMap:
      name: {{ include "ebs-janitor.name" . }}-config
  # Room for the journal's nine files of 16 MiB. Every entry is also logged, and so outlives the pod.
  - name: state
    emptyDir:
      sizeLimit: 256Mi
  {{- with .Values.awsCredentialsSecret }}
  - name: aws-credentials
    secret:
      secretName: {{ . | quote }}
  {{- end }}
  {{- if (.Values.awsWebIdentity).roleArn }}
  - name: aws-web-identity
    projected:
      sources:
        - serviceAccountToken:
            path: token
            audience: {{ .Values.awsWebIdentity.audience | default "openshift" | quote }}
  {{- end }}
  {{- with .Values.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- end }}

{{/* The same for their containers. */}}
{{- define "ebs-janitor.container" -}}
name: ebs-janitor
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: STATE_DIRECTORY
    value: /var/lib/ebs-janitor
  {{- if .Values.awsCredentialsSecret }}
  - name: AWS_SHARED_CREDENTIALS_FILE
    value: /var/run/secrets/aws/credentials
  {{- end }}
  {{- with (.Values.awsWebIdentity).roleArn }}
  - name: AWS_ROLE_ARN
    value: {{ . | quote }}
  - name: AWS_WEB_IDENTITY_TOKEN_FILE
    value: /var/run/secrets/aws-web-identity/token
  {{- end }}
  {{- with .Values.webhookSecret }}
  - name: EBS_JANITOR_WEBHOOK_URL
    valueFrom:
      secretKeyRef:
        name: {{ . | quote }}
        key: url
  {{- end }}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
resources:
  {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
  - name: config
    mountPath: /etc/ebs-janitor
    readOnly: true
  - name: state
    mountPath: /var/lib/ebs-janitor
  {{- if .Values.awsCredentialsSecret }}
  - name: aws-credentials
    mountPath: /var/run/secrets/aws
    readOnly: true
  {{- end }}
  {{- if (.Values.awsWebIdentity).roleArn }}
  - name: aws-web-identity
    mountPath: /var/run/secrets/aws-web-identity
    readOnly: true
  {{- end }}
  {{- with .Values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
