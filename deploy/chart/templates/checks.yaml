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
