{{- if .Values.scheduler.enabled }}
{{- $name := printf "%s-scheduler" (include "elbowroom.name" .) }}
{{ include "elbowroom.leaderAccount" (list . "scheduler") }}
{{- range $role := list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "elbowroom.metadata" (list $ "scheduler" (dict "name" (printf "%s-as-%s" $name $role) "clusterWide" true)) | nindent 2 }}
{{ include "elbowroom.grant" (list $ "scheduler" "ClusterRole" (printf "system:%s" $role)) }}
{{- end }}
{{- end }}
