{{/* The stem of every name. 45 characters leave room for the suffixes, and for a StatefulSet's revision label. */}}
{{- define "elbowroom.name" -}}
{{- ternary .Release.Name (printf "%s-elbowroom" .Release.Name) (contains "elbowroom" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "elbowroom.host" -}}
{{ include "elbowroom.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* The names on the backend's certificate. localhost serves kubectl exec and port-forward. */}}
{{- define "elbowroom.dnsNames" -}}
{{- list (include "elbowroom.host" .) (printf "%s.cluster.local" (include "elbowroom.host" .)) "localhost" | toJson -}}
{{- end }}

{{/* This and the next two take (list $ COMPONENT). */}}
{{- define "elbowroom.selector" -}}
app.kubernetes.io/name: elbowroom
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "elbowroom.labels" -}}
{{ include "elbowroom.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{- define "elbowroom.metadata" -}}
name: {{ include "elbowroom.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "elbowroom.labels" . | nindent 2 }}
{{- end }}

{{/* Takes (list IMAGE DEFAULT_TAG). */}}
{{- define "elbowroom.image" -}}
{{- $image := first . -}}
image: "{{ $image.repository }}{{ with $image.digest }}@{{ . }}{{ else }}:{{ $image.tag | default (last .) }}{{ end }}"
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* What the pods of the lasting workloads share. Takes (list $ COMPONENT). */}}
{{- define "elbowroom.placement" -}}
{{- $root := first . -}}
priorityClassName: {{ $root.Values.priorityClassName | default (include "elbowroom.name" $root) }}
enableServiceLinks: false  # they would be variables named ELBOWROOM_*, which are options
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key, $value := pick (get $root.Values (last .)) "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* Replicas on different nodes where that is possible. Takes (list $ COMPONENT). */}}
{{- define "elbowroom.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "elbowroom.selector" . | nindent 8 }}
{{- end }}

{{/* A pod that meets the "restricted" Pod Security Standard. Takes its user id. */}}
{{- define "elbowroom.nonRoot" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ . }}
  runAsGroup: {{ . }}
  fsGroup: {{ . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "elbowroom.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes (list $ PORT). */}}
{{- define "elbowroom.listen" -}}
{{- $address := (first .).Values.listenAddress -}}
{{ ternary (printf "[%s]" $address) $address (contains ":" $address) }}:{{ last . }}
{{- end }}

{{/* The three switches as words. YAML reads a bare on or off as a boolean. */}}
{{- define "elbowroom.switches" -}}
{{- range $action, $switch := .Values.controller }}
{{ $action }}: {{ get (dict "true" "on" "false" "off") (toString $switch) | default $switch | quote }}
{{- end }}
{{- end }}

{{/* Binds a role to a component's account. Takes (list $ COMPONENT ROLE_KIND ROLE_NAME). */}}
{{- define "elbowroom.grant" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 2 }}
  name: {{ index . 3 }}
subjects:
  - kind: ServiceAccount
    name: {{ include "elbowroom.name" (first .) }}-{{ index . 1 }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{/* An account that may hold the Lease of its own name. Takes (list $ COMPONENT). */}}
{{- define "elbowroom.leaderAccount" -}}
{{- $name := printf "%s-%s" (include "elbowroom.name" (first .)) (last .) -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "elbowroom.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "elbowroom.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]  # cannot be held to a name
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "elbowroom.metadata" . | nindent 2 }}
{{ include "elbowroom.grant" (concat . (list "Role" $name)) }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "elbowroom.disruptionBudget" -}}
{{- if gt (int (get (first .).Values (last .)).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "elbowroom.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # a broken replica must not hold up a drain
  selector:
    matchLabels: {{- include "elbowroom.selector" . | nindent 6 }}
{{- end }}
{{- end }}

{{- define "elbowroom.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .Values.database.persistence.storageClass }}
storageClassName: {{ . | quote }}
{{- end }}
resources:
  requests: {storage: {{ .Values.database.persistence.size }}}
{{- end }}
