{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "elbowroom.name" . }}
  labels: {{- include "elbowroom.labels" (list . "priority") | nindent 4 }}
value: 1000000
preemptionPolicy: Never
description: Keeps elbowroom running on a node under pressure. It never displaces another pod.
{{- end }}
