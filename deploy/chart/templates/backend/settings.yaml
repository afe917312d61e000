apiVersion: v1
kind: ConfigMap
metadata: {{- include "elbowroom.metadata" (list . "backend") | nindent 2 }}
data:
  settings.yaml: |
    {{- merge (dict "controller" (include "elbowroom.switches" . | fromYaml)) (deepCopy .Values.settings) | toYaml | nindent 4 }}
