{{- range $component, $values := include "elbowroom.backends" . | fromJson }}
{{- $service := $values.service | default dict }}
{{- $more := pick $service "labels" "annotations" }}
{{- if eq $component "backend" }}
  {{- $_ := set $more "name" (include "elbowroom.name" $) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "elbowroom.metadata" (list $ $component $more) | nindent 2 }}
spec:
  {{- range $key, $value := omit $service "labels" "annotations" }}
  {{- with $value }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  selector: {{- include "elbowroom.selector" (list $ $component) | nindent 4 }}
  ports:
    {{- if ne $component "maintenance" }}
    - {name: grpc, port: 9740, targetPort: grpc, appProtocol: tls}
    {{- end }}
    - {name: http, port: 9741, targetPort: http, appProtocol: {{ ternary "https" "http" $.Values.tls.http }}}
    {{- if and (eq $component "backend") ($.Values.webhook).enabled }}
    - {name: webhook, port: 9743, targetPort: webhook, appProtocol: https}
    {{- end }}
{{- end }}
{{- if include "elbowroom.split" . }}
---
# Each ingest process feeds every core, so it needs all of their addresses.
apiVersion: v1
kind: Service
metadata: {{- include "elbowroom.metadata" (list . "cores") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "elbowroom.selector" (list . "backend") | nindent 4 }}
  ports:
    - {name: grpc, port: 9740, targetPort: grpc, appProtocol: tls}
{{- end }}
