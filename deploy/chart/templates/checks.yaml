{{- /* Mistakes that span several values, which the schema could only report in riddles. */ -}}
{{- $external := .Values.database.external }}
{{- if eq .Values.database.type "external" }}
  {{- if not (and $external.url $external.existingSecret) }}
    {{- fail "database.type=external needs database.external.url and database.external.existingSecret" }}
  {{- end }}
  {{- if regexMatch "://[^/@]*:.*@|[?&]passw(or)?d=" $external.url }}
    {{- fail "database.external.url holds a password, which anyone who can list pods would see: put it in database.external.existingSecret" }}
  {{- end }}
{{- else if or $external.url $external.existingSecret }}
  {{- fail "database.external is set but would be ignored: set database.type=external" }}
{{- end }}
{{- if and (eq .Values.database.type "sqlite") (gt (int .Values.backend.replicas) 1) }}
  {{- fail "replicas cannot share SQLite: set backend.replicas=1, or database.type to bundled or external" }}
{{- end }}
{{- range $action, $_ := .Values.controller }}
  {{- if hasKey (get $.Values.settings "controller" | default dict) $action }}
    {{- fail (printf "settings.controller.%s would not come with its rights: set controller.%s" $action $action) }}
  {{- end }}
{{- end }}
{{- if and (eq .Values.database.type "sqlite") (include "elbowroom.split" .) }}
  {{- fail "ingest pods cannot share SQLite: set ingest.replicas=0, or database.type to bundled or external" }}
{{- end }}
{{- $existing := .Values.secrets.existing | default dict }}
{{- if and $existing.tls .Values.tls.certManager.enabled }}
  {{- fail "secrets.existing.tls and tls.certManager.enabled exclude each other: unset one" }}
{{- end }}
{{- range $key, $name := $existing }}
  {{- $kept := and $name (lookup "v1" "Secret" $.Release.Namespace $name) | default dict }}
  {{- $annotations := dig "metadata" "annotations" dict $kept }}
  {{- if and (eq (get $annotations "meta.helm.sh/release-name") $.Release.Name) (ne (get $annotations "helm.sh/resource-policy") "keep") }}
    {{- fail (printf "secrets.existing.%s names %s, which this release made and Helm would now delete: annotate it with helm.sh/resource-policy=keep" $key $name) }}
  {{- end }}
{{- end }}
