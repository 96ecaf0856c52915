apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "ebs-janitor.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ebs-janitor.labels" . | nindent 4 }}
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
      serviceAccountName: {{ include "ebs-janitor.name" . }}
      enableServiceLinks: false
      # Stopping takes up to 30 s.
      terminationGracePeriodSeconds: 45
      # No runAsUser: OpenShift assigns one, and elsewhere the image's own applies.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: ebs-janitor
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [--config, /etc/ebs-janitor/config.yaml, --log-format, {{ .Values.logFormat }}]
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
            {{- toYaml . | nindent 12 }}
            {{- end }}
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
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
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
            {{- toYaml . | nindent 12 }}
            {{- end }}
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
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "ebs-janitor.selector" . | nindent 20 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
