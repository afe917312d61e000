{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- include "elbowroom.metadata" (list . "priority" (dict "name" (include "elbowroom.name" .) "clusterWide" true)) | nindent 2 }}
value: 1000000
preemptionPolicy: Never
description: Keeps elbowroom running on a node under pressure. It never displaces another pod.
{{- end }}
