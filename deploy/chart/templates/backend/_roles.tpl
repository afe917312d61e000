{{/* Not empty when ingest and maintenance run in pods of their own, and the backend's pods are the cores. */}}
{{- define "elbowroom.split" -}}
{{- if gt (int (.Values.ingest).replicas) 0 }}true{{ end }}
{{- end }}

{{/* The values of each Deployment that runs "elbowroom backend", as JSON by its component. */}}
{{- define "elbowroom.backends" -}}
{{- $backends := dict "backend" .Values.backend }}
{{- if include "elbowroom.split" . }}
  {{- $base := set (omit .Values.backend "service") "replicas" 1 }}
  {{- range $component := list "ingest" "maintenance" }}
    {{- $_ := set $backends $component (include "elbowroom.overlay" (list $base (get $.Values $component)) | fromJson) }}
  {{- end }}
{{- end }}
{{- toJson $backends }}
{{- end }}
