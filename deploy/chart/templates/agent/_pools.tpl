{{/*
Each DaemonSet's values, as JSON by its component: "agent-NAME" for a pool, and "agent" for the other nodes.

Two agents on one node would fight over its spool, so each DaemonSet gets a node affinity that keeps it off the nodes of
the pools before it. Terms are alternatives, so "not (a and b)" doubles them: one lacks a, and the other lacks b.
*/}}
{{- define "elbowroom.agents" -}}
{{- $base := omit .Values.agent "pools" "enabled" }}
{{- $pools := .Values.agent.pools | default list }}
{{- if ne (toString .Values.agent.enabled) "false" }}
  {{- $pools = append $pools dict }}
{{- end }}
{{- $agents := dict }}
{{- $earlier := list }}
{{- range $pool := $pools }}
  {{- $values := include "elbowroom.overlay" (list $base $pool) | fromJson }}
  {{- $component := list "agent" $pool.name | compact | join "-" }}
  {{- if hasKey $agents $component }}
    {{- fail (printf "two of agent.pools are named %s: rename one" $pool.name) }}
  {{- end }}
  {{- $selector := $values.nodeSelector | default dict }}
  {{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
  {{- $terms := dig "nodeAffinity" $key "nodeSelectorTerms" (list dict) ($values.affinity | default dict) }}
  {{- range $other := $earlier }}
    {{- $apart := false }}
    {{- $narrowed := list }}
    {{- range $label, $value := $other.nodeSelector }}
      {{- if not (hasKey $selector $label) }}
        {{- $lacks := dict "key" $label "operator" "NotIn" "values" (list $value) }}
        {{- range $terms }}
          {{- $narrowed = append $narrowed (set (deepCopy .) "matchExpressions" (append (.matchExpressions | default list) $lacks)) }}
        {{- end }}
      {{- else if ne (get $selector $label) $value }}
        {{- $apart = true }}
      {{- end }}
    {{- end }}
    {{- if not $apart }}
      {{- if not $narrowed }}
        {{- fail (printf "the pool %s takes every node of %s: narrow its nodeSelector, put it later in agent.pools, or set agent.enabled=false if it is the only one" $other.name $component) }}
      {{- else if gt (len $narrowed) 256 }}
        {{- fail "agent.pools select by too many different labels: tell the pools apart by the values of one label" }}
      {{- end }}
      {{- $terms = $narrowed }}
      {{- $required := dict "nodeAffinity" (dict $key (dict "nodeSelectorTerms" $terms)) }}
      {{- $_ := set $values "affinity" (include "elbowroom.overlay" (list ($values.affinity | default dict) $required) | fromJson) }}
    {{- end }}
  {{- end }}
  {{- $_ := set $agents $component $values }}
  {{- $earlier = append $earlier $values }}
{{- end }}
{{- toJson $agents }}
{{- end }}
