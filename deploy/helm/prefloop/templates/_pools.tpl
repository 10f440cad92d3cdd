{{/* Each pool with its defaults filled in, as JSON. One that is null has been taken out by a later file of values. */}}
{{- define "prefloop.pools" -}}
{{- $pools := dict }}
{{- range $name, $given := .Values.pools }}
{{- $pool := deepCopy $.Values.poolDefaults }}
{{- range $key, $value := $given }}
{{- if has $key (list "env" "scaling") }}
{{- $merged := get $pool $key | default dict }}
{{- range $inner, $innerValue := $value }}
{{- $_ := set $merged $inner $innerValue }}
{{- end }}
{{- $value = $merged }}
{{- end }}
{{- $_ := set $pool $key $value }}
{{- end }}
{{- if kindIs "map" $given }}
{{- $_ := set $pools $name $pool }}
{{- end }}
{{- end }}
{{- toJson $pools }}
{{- end }}

{{/* The pools that scale, as JSON, each with the sizes of job that it counts. */}}
{{- define "prefloop.scaledPools" -}}
{{- $pools := dict }}
{{- range $name, $pool := include "prefloop.pools" . | fromJson }}
{{- if $pool.scaling.enabled }}
{{- $_ := set $pools $name $pool }}
{{- end }}
{{- end }}
{{- $counted := dict }}
{{- range $name, $pool := $pools }}
{{- $devices := max 1 $pool.gpus }}
{{- $below := 0 }}
{{- range $pools }}
{{- if lt (max 1 .gpus) $devices }}
{{- $below = max $below 1 .gpus }}
{{- end }}
{{- end }}
{{- $sizes := list }}
{{- range list 1 2 4 8 }}
{{- if and (gt . $below) (le . $devices) }}
{{- $sizes = append $sizes . }}
{{- end }}
{{- end }}
{{- $_ := set $pool.scaling "devices" ($pool.scaling.devices | default $sizes) }}
{{- include "prefloop.checkScaling" (dict "name" $name "scaling" $pool.scaling "devices" $devices "counted" $counted) }}
{{- end }}
{{- toJson $pools }}
{{- end }}

{{/* What a schema cannot say. `counted` gathers the pool that counts each size. */}}
{{- define "prefloop.checkScaling" -}}
{{- $field := printf "pools.%s.scaling" .name }}
{{- if gt (int .scaling.minReplicas) (int .scaling.maxReplicas) }}
{{- fail (printf "%s.minReplicas is above maxReplicas. Lower it, or raise maxReplicas." $field) }}
{{- end }}
{{- if and .scaling.minReplicas (eq .scaling.shrink "whenIdle") }}
{{- fail (printf "%s.minReplicas must be 0 with `shrink: whenIdle`, which can only remove all workers. To keep some, set `shrink: always`." $field) }}
{{- end }}
{{- if not .scaling.devices }}
{{- fail (printf "%s.devices: Smaller pools count every size of job that fits this one. List the sizes for each pool." $field) }}
{{- end }}
{{- range .scaling.devices }}
{{- if gt (int .) $.devices }}
{{- fail (printf "%s.devices: A job of %v devices does not fit a worker with %d. Remove it, or raise gpus." $field . $.devices) }}
{{- end }}
{{- if hasKey $.counted (toString .) }}
{{- fail (printf "%s.devices: The pool %s counts jobs of size %v too, so both would grow for one job. Give each size to one pool." $field (get $.counted (toString .)) .) }}
{{- end }}
{{- $_ := set $.counted (toString .) $.name }}
{{- end }}
{{- end }}
