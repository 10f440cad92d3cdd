{{/*
A container's variables. They stand in the pod itself: a change then restarts just the pods that it concerns, and the
migration, which runs before the rest of an upgrade, reads nothing stale. `.env` holds the component's own.
*/}}
{{- define "prefloop.env" -}}
{{- $values := .root.Values }}
{{- $env := dict "PREFLOOP_HOME" "/var/lib/prefloop" }}
{{- if ne .component "reward-server" }}
{{- $_ := set $env "PREFLOOP_DATABASE_URL" (dict "secretKeyRef" (dict "name" $values.database.secret "key" $values.database.key)) }}
{{- $_ := set $env "PREFLOOP_BROKER_URL" (dict "secretKeyRef" (dict "name" $values.broker.secret "key" $values.broker.key)) }}
{{- end }}
{{- if ne .component "migrate" }}
{{- $env = merge $env (include "prefloop.serviceEnv" . | fromYaml) }}
{{- end }}
{{- range $name, $value := .env }}
{{- $_ := set $env $name $value }}
{{- end }}
{{- range $name, $value := $values.env }}
{{- /* libpq's variables may hold the database's password. */}}
{{- if not (and (eq $.component "reward-server") (hasPrefix "PG" $name)) }}
{{- $_ := set $env $name $value }}
{{- end }}
{{- end }}
{{- range $name, $value := .own.env }}
{{- $_ := set $env $name $value }}
{{- end }}
{{- range $name, $value := $env }}
{{- if not (kindIs "invalid" $value) }}
- name: {{ quote $name }}
  {{- if kindIs "map" $value }}
  valueFrom: {{ toJson $value }}
  {{- else }}
  {{- /* `quote` alone would write a large number as 4.294967296e+09. */}}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "prefloop.serviceEnv" -}}
{{- $values := .root.Values }}
{{- $storage := $values.storage }}
HF_HOME: /var/cache/prefloop
PREFLOOP_MODEL_CACHE: /var/cache/prefloop/hub
PREFLOOP_REWARD_URL: http://{{ include "prefloop.name" .root }}-reward-server:8001
PREFLOOP_STORAGE_URL: {{ quote $storage.url }}
PREFLOOP_STORAGE_CACHE_SIZE: {{ quote .own.storageCacheSize }}
{{- with $storage.region }}
AWS_REGION: {{ quote . }}
{{- end }}
{{- with $storage.endpoint }}
AWS_ENDPOINT_URL: {{ quote . }}
{{- end }}
{{- with ternary $storage.readOnlySecret "" (eq .component "reward-server") | default $storage.secret }}
AWS_ACCESS_KEY_ID: {secretKeyRef: {name: {{ quote . }}, key: AWS_ACCESS_KEY_ID}}
AWS_SECRET_ACCESS_KEY: {secretKeyRef: {name: {{ quote . }}, key: AWS_SECRET_ACCESS_KEY}}
{{- end }}
PREFLOOP_API_KEY: {secretKeyRef: {name: {{ quote $values.keys.secret }}, key: PREFLOOP_API_KEY}}
{{- if ne .component "worker" }}
PREFLOOP_DRAIN_SECONDS: {{ int $values.drainSeconds }}
{{- range list "READ" "SCORE" "RATE" }}
PREFLOOP_{{ . }}_KEY: {secretKeyRef: {name: {{ quote $values.keys.secret }}, key: PREFLOOP_{{ . }}_KEY, optional: true}}
{{- end }}
{{- end }}
{{- if ne .component "api" }}
OMP_NUM_THREADS: {{ include "prefloop.threads" .own }}
{{- end }}
{{- end }}

{{/* Each device's share of the pod's cores. By itself, torch starts a thread for every core of the node. */}}
{{- define "prefloop.threads" -}}
{{- $cpu := dig "limits" "cpu" (dig "requests" "cpu" 1 .resources) .resources | toString }}
{{- $cores := divf (trimSuffix "m" $cpu) (ternary 1000 1 (hasSuffix "m" $cpu)) }}
{{- divf $cores (max 1 .gpus) | int | max 1 }}
{{- end }}
