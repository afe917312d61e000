{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "elbowroom.metadata" (list $ "metrics") | nindent 2 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "elbowroom.selector" (list $ "backend") | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .interval }}
      honorLabels: true  # node, namespace and pod name what was measured, not the backend
      {{- if $.Values.tls.http }}
      scheme: https
      tlsConfig:
        serverName: {{ include "elbowroom.host" $ }}
        ca:
          secret: {name: {{ include "elbowroom.name" $ }}-tls, key: ca.crt}
      {{- end }}
{{- end }}
{{- end }}
