{{- $pools := include "prefloop.scaledPools" . | fromJson }}
{{- $api := dict "root" . "component" "api" }}
{{- if $pools }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "prefloop.metadata" $api | nindent 2 }}
spec:
  secretTargetRef:
    - {parameter: token, name: {{ quote .Values.keys.secret }}, key: PREFLOOP_READ_KEY}
{{- end }}
{{- range $name, $pool := $pools }}
{{- $part := dict "root" $ "component" "worker" "pool" $name }}
{{- $scaling := $pool.scaling }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "prefloop.metadata" $part | nindent 2 }}
  {{- if $.Values.suspend }}
  annotations:
    autoscaling.keda.sh/paused-replicas: "0"
  {{- end }}
spec:
  scaleTargetRef:
    name: {{ include "prefloop.partName" $part }}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  pollingInterval: 15
  cooldownPeriod: {{ int $scaling.cooldownSeconds }}
  {{- /* No fallback: while the API or the database is down, a pool keeps its size. */}}
  advanced:
    scalingModifiers:
      formula: {{ range $index, $size := $scaling.devices }}{{ if $index }} + {{ end }}devices{{ $size }}{{ end }}
      target: "1"
      metricType: AverageValue
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          {{- /* In one step, since a job of several nodes can use none of them until it has all. */}}
          policies:
            - {type: Pods, value: {{ int $scaling.maxReplicas }}, periodSeconds: 15}
        scaleDown:
          {{- if eq $scaling.shrink "whenIdle" }}
          {{- /* Kubernetes cannot tell which workers are busy. The step to zero is KEDA's own, and stays. */}}
          selectPolicy: Disabled
          {{- else }}
          stabilizationWindowSeconds: {{ int $scaling.cooldownSeconds }}
          {{- end }}
  triggers:
    {{- range $scaling.devices }}
    - name: devices{{ . }}
      type: metrics-api
      authenticationRef:
        name: {{ include "prefloop.partName" $api }}
      metadata:
        url: http://{{ include "prefloop.partName" $api }}.{{ $.Release.Namespace }}.svc:8000/metrics
        format: prometheus
        valueLocation: prefloop_workers_wanted{devices="{{ . }}"}
        targetValue: "1"
        authMode: bearer
    {{- end }}
{{- end }}
