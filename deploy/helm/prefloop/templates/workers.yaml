{{- range $name, $pool := include "prefloop.pools" . | fromJson }}
{{- $env := dict "PREFLOOP_STOP_GRACE_SECONDS" $pool.stopGraceSeconds }}
{{- $_ := set $env "PREFLOOP_NODE_ADDRESS" (dict "fieldRef" (dict "fieldPath" "status.podIP")) }}
{{- if not $pool.gpus }}
{{- $_ := set $env "PREFLOOP_DEVICES" "cpu" }}
{{- end }}
{{- /* Packing nodes more tightly is not worth a job's restart. There is no disruption budget, so a drain goes through. */}}
{{- $annotations := dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "false" "karpenter.sh/do-not-disrupt" "true" }}
{{- $part := dict "root" $ "component" "worker" "pool" $name "own" $pool "env" $env "annotations" $annotations }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "prefloop.metadata" $part | nindent 2 }}
spec:
  {{- if not $pool.scaling.enabled }}
  replicas: {{ ternary 0 $pool.replicas $.Values.suspend | int }}
  {{- end }}
  progressDeadlineSeconds: {{ add $pool.stopGraceSeconds 1800 }}
  {{- /* Rolling would chase a job from one old worker to the next, and mix releases within a job of several nodes. */}}
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "prefloop.selector" $part | nindent 6 }}
  template:
    {{- include "prefloop.pod" $part | nindent 4 }}
      serviceAccountName: {{ include "prefloop.serviceAccountName" $part | quote }}
      {{- /* After the trainer's time, the worker has to queue the job again, perhaps through a short outage. */}}
      terminationGracePeriodSeconds: {{ add $pool.stopGraceSeconds 60 }}
      {{- /* The pod's own first process then reaps what a killed trainer leaves. */}}
      shareProcessNamespace: true
      {{- if $pool.gpus }}
      {{- /* A worker that finds no driver would take jobs all the same, and train them on the CPU. */}}
      initContainers:
        - name: driver
          command: [nvidia-smi, --list-gpus]
          {{- include "prefloop.container" $part | nindent 10 }}
      {{- end }}
      containers:
        - name: worker
          command: [prefloop, worker]
          {{- include "prefloop.container" $part | nindent 10 }}
          {{- /* No liveness probe: this one fails while the database is down, and training goes on through that. */}}
          readinessProbe:
            exec:
              command: [prefloop, health, worker]
            periodSeconds: 30
            timeoutSeconds: 25
{{- end }}
