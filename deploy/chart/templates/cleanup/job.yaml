{{- /* Hooks that run after the release is deleted, so they bring their own account and use nothing of it. */ -}}
{{- define "elbowroom.cleanupHook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if .Values.cleanup.enabled }}
{{- $name := printf "%s-cleanup" (include "elbowroom.name" .) }}
{{- $cleanup := list . "cleanup" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "elbowroom.metadata" $cleanup | nindent 2 }}
  {{- include "elbowroom.cleanupHook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "elbowroom.labels" $cleanup | nindent 4 }}
  {{- include "elbowroom.cleanupHook" 0 | nindent 2 }}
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "elbowroom.labels" $cleanup | nindent 4 }}
  {{- include "elbowroom.cleanupHook" 1 | nindent 2 }}
{{ include "elbowroom.grant" (list . "cleanup" "ClusterRole" $name) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "elbowroom.metadata" $cleanup | nindent 2 }}
  {{- include "elbowroom.cleanupHook" 2 | nindent 2 }}
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "elbowroom.labels" $cleanup | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values.backend "nodeSelector" "tolerations" }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- include "elbowroom.nonRoot" 65532 | nindent 6 }}
      initContainers:
        - name: await-backend
          {{- include "elbowroom.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          command:
            - python
            - -c
            - |
              {{- .Files.Get "files/await_backend.py" | trim | nindent 14 }}
          args: [{{ .Release.Namespace | quote }}, {{ .Release.Name | quote }}]
          resources: {{- toYaml .Values.cleanup.resources | nindent 12 }}
          {{- include "elbowroom.confined" . | nindent 10 }}
      containers:
        - name: cleanup
          {{- include "elbowroom.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          args: [cleanup, --in-cluster]
          resources: {{- toYaml .Values.cleanup.resources | nindent 12 }}
          {{- include "elbowroom.confined" . | nindent 10 }}
{{- end }}
