{{- /* Hooks that run after the release is deleted, so they bring their own account and use nothing of it. */ -}}
{{- /* Takes (list $ WEIGHT IS_CLUSTER_WIDE). */ -}}
{{- define "elbowroom.cleanupMetadata" -}}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-weight" (toString (index . 1)) }}
{{- $_ := set $hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- if eq (index . 1) 2 }}
  {{- $_ := set $hook "helm.sh/hook-output-log-policy" "hook-succeeded,hook-failed" }}
{{- end }}
{{- include "elbowroom.metadata" (list (first .) "cleanup" (dict "annotations" $hook "clusterWide" (last .))) }}
{{- end }}

{{- if .Values.cleanup.enabled }}
{{- $name := printf "%s-cleanup" (include "elbowroom.name" .) }}
{{- $backend := printf "%s-backend" (include "elbowroom.name" .) }}
{{- $values := include "elbowroom.overlay" (list (pick .Values.backend "nodeSelector" "tolerations") .Values.cleanup) | fromJson }}
{{- $cleanup := list . "cleanup" $values }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "elbowroom.cleanupMetadata" (list . 0 false) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "elbowroom.cleanupMetadata" (list . 0 true) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, get, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [{{ $backend }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "elbowroom.cleanupMetadata" (list . 1 true) | nindent 2 }}
{{ include "elbowroom.grant" (list . "cleanup" "ClusterRole" $name) }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "elbowroom.cleanupMetadata" (list . 2 false) | nindent 2 }}
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 600  # a Job cannot be changed, so one that stayed would fail the next "kubectl apply"
  template:
    metadata: {{- include "elbowroom.podMetadata" $cleanup | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "elbowroom.placement" $cleanup | nindent 6 }}
      {{- include "elbowroom.nonRoot" $cleanup | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "elbowroom.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          # To kubectl a hook is a plain Job, so it must find out for itself whether the backend has been deleted.
          args: [cleanup, --in-cluster, --after={{ .Release.Namespace }}/{{ $backend }}]
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.cleanup.resources | nindent 12 }}
          {{- include "elbowroom.confined" . | nindent 10 }}
{{- end }}
