{{- if .Values.allowRestore -}}
{{ include "ebs-janitor.grant" (dict "root" . "name" "restore") }}
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [create]
{{- end }}
