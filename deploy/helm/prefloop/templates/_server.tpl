{{/* The API or the reward server. Besides what a pod takes, it takes `port`, `replicas` and `strategy`. */}}
{{- define "prefloop.server" -}}
{{- $values := .root.Values }}
{{- $name := include "prefloop.partName" . }}
{{- /* The cluster autoscaler would otherwise keep a node for the sake of these caches. */}}
{{- $_ := set . "annotations" (dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "true") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "prefloop.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .replicas }}
  progressDeadlineSeconds: 1800
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ toJson .strategy }}
  selector:
    matchLabels:
      {{- include "prefloop.selector" . | nindent 6 }}
  template:
    {{- include "prefloop.pod" . | nindent 4 }}
      serviceAccountName: {{ include "prefloop.serviceAccountName" . | quote }}
      terminationGracePeriodSeconds: {{ add $values.drainSeconds 15 }}
      {{- if not (hasKey .own "topologySpreadConstraints") }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "prefloop.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: {{ .component }}
          command: [prefloop, {{ .component }}, --host, {{ quote $values.listenAddress }}, --port, {{ quote .port }}]
          {{- include "prefloop.container" . | nindent 10 }}
          ports:
            - {name: http, containerPort: {{ .port }}}
          {{- /* Only /readyz depends on the database or on a model, and it restarts nothing. */}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
          {{- /* Requests keep coming until every node has heard that this pod is leaving. */}}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "prefloop.metadata" . | nindent 2 }}
  {{- with .own.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .own.service.type }}
  selector:
    {{- include "prefloop.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .port }}, targetPort: http}
{{- if gt (int .replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "prefloop.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- /* Or an outage of the database would block every drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "prefloop.selector" . | nindent 6 }}
{{- end }}
{{- $ingress := .own.ingress }}
{{- if $ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "prefloop.metadata" . | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: http}}
{{- end }}
{{- end }}
