{{- with .Values.monitoring.grafanaDashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "elbowroom.metadata" (list $ "dashboard" .) | nindent 2 }}
data:
  elbowroom.json: |
    {{- $.Files.Get "monitoring/grafana-dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
