{{- range $key, $account := .Values.serviceAccounts }}
{{- if not $account.name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "prefloop.metadata" (dict "root" $ "component" (kebabcase $key)) | nindent 2 }}
  {{- with $account.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- end }}
