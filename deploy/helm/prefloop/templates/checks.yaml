{{- /* Mistakes for which the schema could give no helpful message. This file renders nothing. */}}
{{- $_ := required "images.api is not set. Build the target `api` of Dockerfile, push it, and give its name and tag." .Values.images.api }}
{{- $_ := required "images.worker is not set. Build Dockerfile.gpu, push it, and give its name and tag." .Values.images.worker }}
{{- $_ := required "storage.url is not set. Pods share no disk, so give a bucket, as s3://bucket/prefix." .Values.storage.url }}
{{- if not (include "prefloop.pools" . | fromJson) }}
{{- fail "pools is empty, so no job would run. Add a pool of workers, as in `pools: {main: {gpus: 1}}`." }}
{{- end }}

{{- $places := dict "" .Values "poolDefaults." .Values.poolDefaults }}
{{- range list "api" "rewardServer" "migration" }}
{{- $_ := set $places (printf "%s." .) (get $.Values .) }}
{{- end }}
{{- range $name, $pool := .Values.pools }}
{{- $_ := set $places (printf "pools.%s." $name) ($pool | default dict) }}
{{- end }}

{{- $setBy := dict
  "PREFLOOP_DATABASE_URL" "database.secret"
  "PREFLOOP_BROKER_URL" "broker.secret"
  "PREFLOOP_API_KEY" "keys.secret"
  "PREFLOOP_READ_KEY" "keys.secret"
  "PREFLOOP_STORAGE_URL" "storage.url"
  "PREFLOOP_STORAGE_CACHE_SIZE" "each service's storageCacheSize"
  "PREFLOOP_HOME" "each service's homeVolume"
  "PREFLOOP_STOP_GRACE_SECONDS" "a pool's stopGraceSeconds, which the pod's grace period follows"
  "PREFLOOP_DRAIN_SECONDS" "drainSeconds, which the pod's grace period follows"
}}
{{- range $place, $own := $places }}
{{- range $name, $value := $own.env }}
{{- $field := printf "%senv.%s" $place $name }}
{{- if hasKey $setBy $name }}
{{- fail (printf "%s is set by the chart. Use %s." $field (get $setBy $name)) }}
{{- end }}
{{- if and $place (eq $name "PREFLOOP_LEASE_SECONDS") }}
{{- fail (printf "%s must be the same for the API and all workers. Move it to the top-level env." $field) }}
{{- end }}
{{- $secret := or (regexMatch "(_TOKEN|_KEYS?|_SECRET|PASSWORD)$" $name) (regexMatch "://[^/@]*:[^/@]+@" (toString $value)) }}
{{- if and $secret $value (not (kindIs "map" $value)) (not (kindIs "bool" $value)) }}
{{- fail (printf "%s is a secret, which anyone who can list pods would see. Put it in a Secret, and write {secretKeyRef: {name: SECRET, key: KEY}}." $field) }}
{{- end }}
{{- end }}
{{- range $kind := list "requests" "limits" }}
{{- if dig "resources" $kind "nvidia.com/gpu" "" (pick $own "resources") }}
{{- fail (printf "%sresources.%s names GPUs. Use the `gpus` of a pool or of rewardServer, which also tells the service." $place $kind) }}
{{- end }}
{{- end }}
{{- end }}
