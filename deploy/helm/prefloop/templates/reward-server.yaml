{{- $own := .Values.rewardServer }}
{{- $part := dict "root" . "component" "reward-server" "own" $own "port" 8001 "replicas" $own.replicas }}
{{- /* A new pod may have to wait for the old one's GPU. */}}
{{- $_ := set $part "strategy" (dict "maxSurge" 1 "maxUnavailable" (min 1 $own.gpus)) }}
{{- /* A server that is told its GPUs exits without them. Otherwise it would fall back to the CPU. */}}
{{- $devices := list }}
{{- range until (int $own.gpus) }}
{{- $devices = append $devices (printf "cuda:%d" .) }}
{{- end }}
{{- $_ := set $part "env" (dict "PREFLOOP_REWARD_DEVICES" (join "," $devices | default "cpu")) }}
{{- include "prefloop.server" $part }}
