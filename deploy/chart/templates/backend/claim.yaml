{{- if and (eq .Values.database.type "sqlite") .Values.database.persistence.enabled }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "elbowroom.metadata" (list . "sqlite") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep  # history outlives an uninstall, as the bundled MySQL's does
spec: {{- include "elbowroom.claim" . | nindent 2 }}
{{- end }}
