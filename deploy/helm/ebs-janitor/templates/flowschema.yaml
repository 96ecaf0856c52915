{{- /* Kubernetes' own schema for leader election covers only the service accounts of kube-system. */ -}}
{{- if and (ne (toString .Values.flowSchema) "false") (not .Values.config.dryRun) (ne .Release.Namespace "kube-system") -}}
{{- $version := "" -}}
{{- range list "v1beta1" "v1beta2" "v1beta3" "v1" -}}
{{- if $.Capabilities.APIVersions.Has (print "flowcontrol.apiserver.k8s.io/" .) -}}
{{- $version = . -}}
{{- end -}}
{{- end -}}
{{- if $version -}}
apiVersion: flowcontrol.apiserver.k8s.io/{{ $version }}
kind: FlowSchema
metadata:
  name: {{ include "ebs-janitor.name" . }}-leader-election
  labels:
    {{- include "ebs-janitor.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "ebs-janitor.name" . }}
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [{{ .Values.config.leaderElection.namespace | quote }}]
{{- end }}
{{- end }}
