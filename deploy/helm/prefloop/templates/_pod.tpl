{{/*
What all pods share. Besides `root`, `component` and `pool`, it takes `own` (the component's values), `annotations`
and `env`. The caller goes on with the rest of the pod's spec.
*/}}
{{- define "prefloop.pod" -}}
{{- $values := .root.Values -}}
metadata:
  labels:
    {{- merge (include "prefloop.selector" . | fromYaml) (.own.podLabels | default dict) | toYaml | nindent 4 }}
  {{- with merge dict (.own.podAnnotations | default dict) (.annotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  automountServiceAccountToken: false
  {{- /* The variables of a Service named prefloop-…, such as PREFLOOP_API_PORT, would pass for settings. */}}
  enableServiceLinks: false
  securityContext:
    {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- with $values.images.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- with pick .own "nodeSelector" "affinity" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- $tolerations := .own.tolerations | default list }}
  {{- if .own.gpus }}
  {{- $tolerations = append $tolerations (dict "key" .own.gpuResource "operator" "Exists" "effect" "NoSchedule") }}
  {{- end }}
  {{- with $tolerations }}
  tolerations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  volumes:
    - {{ merge (dict "name" "home") (.own.homeVolume | default (dict "emptyDir" dict)) | toJson }}
    - {{ merge (dict "name" "cache") (.own.cacheVolume | default (dict "emptyDir" dict)) | toJson }}
    - {name: tmp, emptyDir: {}}
    - {name: user, emptyDir: {}}
    {{- with .own.shmSize }}
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ quote . }}}}
    {{- end }}
    {{- range concat $values.volumes (.own.volumes | default list) }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* What all containers share. It takes the same. */}}
{{- define "prefloop.container" -}}
{{- $values := .root.Values -}}
{{- $image := ternary $values.images.api $values.images.worker (has .component (list "api" "migrate")) -}}
{{- $resources := deepCopy .own.resources -}}
{{- if .own.gpus }}
{{- $resources = merge (dict "limits" (dict .own.gpuResource .own.gpus)) $resources }}
{{- end -}}
image: {{ .own.image | default $image | quote }}
imagePullPolicy: {{ $values.images.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml $values.securityContext | nindent 2 }}
resources:
  {{- toYaml $resources | nindent 2 }}
env:
  {{- include "prefloop.env" . | trim | nindent 2 }}
volumeMounts:
  - {name: home, mountPath: /var/lib/prefloop}
  - {name: cache, mountPath: /var/cache/prefloop}
  - {name: tmp, mountPath: /tmp}
  - {name: user, mountPath: /home/prefloop}
  {{- if .own.shmSize }}
  - {name: shm, mountPath: /dev/shm}
  {{- end }}
  {{- range concat $values.volumeMounts (.own.volumeMounts | default list) }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "prefloop.serviceAccountName" -}}
{{- $account := get .root.Values.serviceAccounts (.component | replace "reward-server" "rewardServer") }}
{{- $account.name | default (include "prefloop.partName" (omit . "pool")) }}
{{- end }}
