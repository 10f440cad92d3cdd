{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $peers := dict }}
{{- range list "api" "reward-server" "worker" }}
{{- $labels := include "prefloop.selector" (dict "root" $ "component" .) | fromYaml }}
{{- $_ := set $peers . (dict "podSelector" (dict "matchLabels" $labels)) }}
{{- end }}

{{- $callers := dict "api" $policy.clients "reward-server" (concat $policy.clients (list $peers.api $peers.worker)) }}
{{- if include "prefloop.scaledPools" . | fromJson }}
{{- $keda := dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" $policy.kedaNamespace)) }}
{{- $_ := set $callers "api" (append $callers.api $keda) }}
{{- end }}

{{- $egress := $policy.egress }}
{{- if and $egress.restricted (not $egress.database) }}
{{- fail "networkPolicy.egress.database is empty, so nothing could reach PostgreSQL or Redis. Give it a rule for each." }}
{{- end }}
{{- if and $egress.restricted (not $egress.services) (not $egress.internet) }}
{{- fail "networkPolicy.egress.services is empty and internet is off, so nothing could reach the bucket. Give it a rule." }}
{{- end }}

{{- range $component := list "api" "reward-server" "worker" "migrate" }}
{{- $part := dict "root" $ "component" $component }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "prefloop.metadata" $part | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "prefloop.selector" $part | nindent 6 }}
  policyTypes: [Ingress{{ if $egress.restricted }}, Egress{{ end }}]
  {{- if eq $component "worker" }}
  {{- /* The nodes of a job meet on ports that the system picks, and ask for no key. */}}
  ingress:
    - from: [{{ toJson $peers.worker }}]
  {{- else if get $callers $component }}
  {{- /* Without callers there must be no rule: an empty `from` admits everyone. */}}
  ingress:
    - from: {{ get $callers $component | toJson }}
      ports: [{port: {{ ternary 8000 8001 (eq $component "api") }}}]
  {{- end }}
  {{- if $egress.restricted }}
  egress:
    {{- range concat $egress.dns (ternary list $egress.database (eq $component "reward-server")) }}
    - {{ toJson . }}
    {{- end }}
    {{- if eq $component "worker" }}
    - to: [{{ toJson $peers.worker }}]
    {{- end }}
    {{- if has $component (list "api" "worker") }}
    - to: [{{ get $peers "reward-server" | toJson }}]
      ports: [{port: 8001}]
    {{- end }}
    {{- if ne $component "migrate" }}
    {{- range $egress.services }}
    - {{ toJson . }}
    {{- end }}
    {{- if $egress.internet }}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: {cidr: "2000::/3"}
      ports: [{port: 443}]
    {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
