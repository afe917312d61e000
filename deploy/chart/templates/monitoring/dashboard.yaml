{{- with .Values.monitoring.grafanaDashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "elbowroom.metadata" (list $ "dashboard") | nindent 2 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  elbowroom.json: |
    {{- $.Files.Get "monitoring/grafana-dashboard.json" | required "the chart's link to deploy/monitoring is broken" | nindent 4 }}
{{- end }}
{{- end }}
