{{- range $component, $_ := include "elbowroom.backends" . | fromJson }}
{{- with $.Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "elbowroom.metadata" (list $ (printf "%s-metrics" $component | trimPrefix "backend-") .) | nindent 2 }}
spec:
  {{- /* The other roles' jobs are named after their Services, so that they cannot hide that no core is up. */}}
  {{- if eq $component "backend" }}
  jobLabel: app.kubernetes.io/name
  {{- end }}
  selector:
    matchLabels: {{- include "elbowroom.selector" (list $ $component) | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .interval }}
      honorLabels: true  # node, namespace and pod name what was measured, not the backend
      {{- range $key, $rules := pick . "relabelings" "metricRelabelings" }}
      {{- with $rules }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if $.Values.tls.http }}
      scheme: https
      tlsConfig:
        serverName: {{ include "elbowroom.host" $ }}
        ca:
          secret: {name: {{ include "elbowroom.secret" (list $ "tls") | quote }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
