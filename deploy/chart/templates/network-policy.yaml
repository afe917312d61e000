{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "elbowroom.metadata" (list . "backend") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "elbowroom.selector" (list . "backend") | nindent 6 }}
  policyTypes: [Ingress]  # where the API server is, a chart cannot know
  ingress:
    {{- range $port := list (list 9740 "agent" "grpcFrom") (list 9741 "scheduler" "httpFrom") }}
    - ports: [{port: {{ first $port }}}]
      from:
        - podSelector:
            matchLabels: {{- include "elbowroom.selector" (list $ (index $port 1)) | nindent 14 }}
        {{- with get $.Values.networkPolicy (last $port) }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "elbowroom.metadata" (list . "agent") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "elbowroom.selector" (list . "agent") | nindent 6 }}
  policyTypes: [Ingress, Egress]  # a node's own probes are always let in
  egress:
    - ports: [{port: 9740}]
      to:
        - podSelector:
            matchLabels: {{- include "elbowroom.selector" (list . "backend") | nindent 14 }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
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
      from:
        - podSelector:
            matchLabels: {{- include "elbowroom.selector" (list . "backend") | nindent 14 }}
{{- end }}
{{- end }}
