{{- if and .Values.networkPolicy.enabled .Values.scheduler.enabled .Values.scheduler.plugin }}
# The plugin calls the gRPC port, where the extender calls the HTTP port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "elbowroom.metadata" (list . "scheduler" (dict "name" (printf "%s-plugin" (include "elbowroom.name" .)))) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "elbowroom.selector" (list . "backend") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9740}]
      from: {{- include "elbowroom.peers" (list . (list "scheduler") list) | nindent 8 }}
{{- end }}
