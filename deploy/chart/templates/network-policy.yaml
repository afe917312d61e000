{{- /* Takes (list $ COMPONENTS OTHER_PEERS). */ -}}
{{- define "elbowroom.peers" -}}
{{- $peers := list }}
{{- range $component := index . 1 }}
  {{- $labels := include "elbowroom.selector" (list (first $) $component) | fromYaml }}
  {{- $peers = append $peers (dict "podSelector" (dict "matchLabels" $labels)) }}
{{- end }}
{{- concat $peers (last . | default list) | default list | toYaml }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $agents := include "elbowroom.agents" . | fromJson | keys | sortAlpha }}
{{- $backends := include "elbowroom.backends" . | fromJson | keys | sortAlpha }}
{{- $receiver := ternary "ingest" "backend" (has "ingest" $backends) }}
{{- range $component := $backends }}
{{- $callers := dict "9741" (list (ternary (list "scheduler") list (eq $component "backend")) $.Values.networkPolicy.httpFrom) }}
{{- if ne $component "maintenance" }}
  {{- $_ := set $callers "9740" (list (ternary $agents (list "ingest") (eq $component $receiver)) $.Values.networkPolicy.grpcFrom) }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "elbowroom.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "elbowroom.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]  # where the API server is, a chart cannot know
  ingress:
    {{- range $port, $peers := $callers }}
    {{- /* A rule that names no peer would admit all. */}}
    {{- if or (first $peers) (last $peers) }}
    - ports: [{port: {{ $port }}}]
      from: {{- include "elbowroom.peers" (prepend $peers $) | nindent 8 }}
    {{- end }}
    {{- end }}
    {{- if and (eq $component "backend") ($.Values.webhook).enabled }}
    - ports: [{port: 9743}]  # from anywhere, since the API server calls it
    {{- end }}
{{- end }}
{{- range $component := $agents }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "elbowroom.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "elbowroom.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]  # a node's own probes are always let in
  egress:
    - ports: [{port: 9740}]
      to: {{- include "elbowroom.peers" (list $ (list $receiver) list) | nindent 8 }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}
{{- if eq .Values.database.type "bundled" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "elbowroom.metadata" (list . "mysql") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "elbowroom.selector" (list . "mysql") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 3306}]
      from: {{- include "elbowroom.peers" (list . $backends list) | nindent 8 }}
{{- end }}
{{- end }}
