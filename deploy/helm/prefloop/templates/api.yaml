{{- $own := .Values.api }}
{{- $part := dict "root" . "component" "api" "own" $own "port" 8000 }}
{{- $_ := set $part "replicas" (ternary 0 $own.replicas .Values.suspend) }}
{{- $_ := set $part "strategy" (dict "maxSurge" 1 "maxUnavailable" 0) }}
{{- include "prefloop.server" $part }}
