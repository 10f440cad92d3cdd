{{/* At most 26 characters, so that a pool's name and KEDA's prefix still fit into 63. */}}
{{- define "prefloop.name" -}}
{{- $name := ternary .Release.Name (printf "%s-prefloop" .Release.Name) (contains "prefloop" .Release.Name) | replace "." "-" }}
{{- if gt (len $name) 26 }}
{{- $name = printf "%s-%s" (trunc 19 $name | trimAll "-") (sha256sum $name | trunc 6) }}
{{- end }}
{{- $name }}
{{- end }}

{{/* The templates below take `root`, and for one part of the release its `component` and perhaps its `pool`. */}}
{{- define "prefloop.partName" -}}
{{- list (include "prefloop.name" .root) .component .pool | compact | join "-" }}
{{- end }}

{{- define "prefloop.selector" -}}
app.kubernetes.io/name: prefloop
app.kubernetes.io/instance: {{ quote .root.Release.Name }}
app.kubernetes.io/component: {{ .component }}
{{- with .pool }}
prefloop/pool: {{ quote . }}
{{- end }}
{{- end }}

{{/* Pods get only the selector's labels, so that a new version of the chart alone interrupts no job. */}}
{{- define "prefloop.metadata" -}}
name: {{ include "prefloop.partName" . }}
namespace: {{ quote .root.Release.Namespace }}
labels:
  {{- include "prefloop.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  helm.sh/chart: {{ printf "prefloop-%s" .root.Chart.Version | replace "+" "_" | trunc 63 }}
{{- end }}
