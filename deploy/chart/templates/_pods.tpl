{{/*
What the chart's pods share. Each of these takes (list $ COMPONENT VALUES), where VALUES are that component's.

"helm upgrade --reuse-values" brings no new defaults, so every template must do without any value that 0.1.0 lacked.
*/}}

{{/* Takes (list BASE OVER) and gives JSON. Maps are merged; a list or a plain value of OVER replaces that of BASE. */}}
{{- define "elbowroom.overlay" -}}
{{- $result := deepCopy (first .) }}
{{- range $key, $value := last . | default dict }}
  {{- if and (kindIs "map" $value) (ne $key "affinity") }}
    {{- $value = include "elbowroom.overlay" (list (get $result $key | default dict) $value) | fromJson }}
  {{- end }}
  {{- $_ := set $result $key $value }}
{{- end }}
{{- toJson $result }}
{{- end }}

{{/* A fourth argument holds the chart's own annotations. */}}
{{- define "elbowroom.podMetadata" -}}
{{- $root := first . }}
{{- $values := index . 2 }}
{{- /* MySQL's lack the version, so that an upgrade of the chart need not restart it. */}}
{{- $ours := include (ternary "elbowroom.selector" "elbowroom.labels" (eq (index . 1) "mysql")) . | fromYaml -}}
labels: {{- merge $ours ($values.podLabels | default dict) ($root.Values.commonLabels | default dict) | toYaml | nindent 2 }}
{{- with merge (dict) (index (append . dict) 3) ($values.podAnnotations | default dict) ($root.Values.commonAnnotations | default dict) }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "elbowroom.placement" -}}
{{- $root := first . }}
{{- $values := index . 2 -}}
enableServiceLinks: false  # they would be variables named ELBOWROOM_*, which are options
{{- /* The clean-up runs when the chart's own class has been deleted. */}}
{{- $own := ternary "" (include "elbowroom.name" $root) (eq (index . 1) "cleanup") }}
{{- with $values.priorityClassName | default $root.Values.priorityClassName | default $own }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key, $value := pick $values "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* Replicas on different nodes where that is possible. */}}
{{- define "elbowroom.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "elbowroom.selector" . | nindent 8 }}
{{- end }}

{{/* A pod that meets the "restricted" Pod Security Standard. */}}
{{- define "elbowroom.nonRoot" -}}
{{- $user := ternary 999 65532 (eq (index . 1) "mysql") -}}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ $user }}
  runAsGroup: {{ $user }}
  fsGroup: {{ $user }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
  {{- with (index . 2).seLinuxOptions }}
  seLinuxOptions: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "elbowroom.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "elbowroom.disruptionBudget" -}}
{{- if gt (int (index . 2).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "elbowroom.metadata" (slice . 0 2) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # a broken replica must not hold up a drain
  selector:
    matchLabels: {{- include "elbowroom.selector" . | nindent 6 }}
{{- end }}
{{- end }}

{{/* More items for the list above it, if there are any. Takes (list ITEMS INDENT). */}}
{{- define "elbowroom.more" -}}
{{- if first . }}{{ toYaml (first .) | nindent (last .) }}{{ end }}
{{- end }}

{{/* Those of a container's env and envFrom that the values give. Takes (list VALUES OWN_VARIABLES). */}}
{{- define "elbowroom.environment" -}}
{{- $extra := (first .).extraEnv | default list }}
{{- $replaced := dict }}
{{- range $extra }}{{ $_ := set $replaced .name true }}{{ end }}
{{- $all := list }}
{{- /* Server-side apply refuses a name that comes twice. */}}
{{- range last . }}{{ if not (hasKey $replaced .name) }}{{ $all = append $all . }}{{ end }}{{ end }}
{{- with concat $all $extra }}
env: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with (first .).extraEnvFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
