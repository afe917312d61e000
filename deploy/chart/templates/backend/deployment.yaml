{{- $name := include "elbowroom.name" . }}
{{- $backend := list . "backend" }}
{{- $database := .Values.database }}
{{- $sqlite := eq $database.type "sqlite" }}
{{- $external := eq $database.type "external" }}
{{- $scheme := ternary "HTTPS" "HTTP" .Values.tls.http -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "elbowroom.metadata" $backend | nindent 2 }}
spec:
  replicas: {{ .Values.backend.replicas }}
  strategy:
    type: RollingUpdate
    {{- if $sqlite }}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # the volume attaches to one node
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "elbowroom.selector" $backend | nindent 6 }}
  template:
    metadata:
      labels: {{- include "elbowroom.labels" $backend | nindent 8 }}
      annotations:
        # New settings roll the pods, so that a mistake in them fails the upgrade and not some later restart.
        checksum/settings: {{ list .Values.settings (include "elbowroom.switches" .) | toJson | sha256sum | quote }}
        {{- with .Values.backend.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}-backend
      {{- include "elbowroom.placement" $backend | nindent 6 }}
      {{- include "elbowroom.spread" $backend | nindent 6 }}
      {{- include "elbowroom.nonRoot" 65532 | nindent 6 }}
      containers:
        - name: backend
          {{- include "elbowroom.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          args:
            - backend
            - --grpc={{ include "elbowroom.listen" (list . 9740) }}
            - --http={{ include "elbowroom.listen" (list . 9741) }}
            - --config=/etc/elbowroom/settings/settings.yaml
            - --log-level={{ .Values.logLevel }}
            - --in-cluster
            - --lease={{ .Release.Namespace }}/{{ $name }}-backend
            {{- if $sqlite }}
            - --database=sqlite:////var/lib/elbowroom/elbowroom.db
            {{- else if $external }}
            - {{ printf "--database=%s" $database.external.url | quote }}
            - --database-password-file=/etc/elbowroom/database/{{ $database.external.passwordKey }}
            {{- else }}
            - --database=mysql://elbowroom@{{ $name }}-mysql.{{ .Release.Namespace }}.svc:3306/elbowroom
            - --database-password-file=/etc/elbowroom/database/password
            {{- end }}
            - --grpc-tls-cert=/etc/elbowroom/tls/tls.crt
            - --grpc-tls-key=/etc/elbowroom/tls/tls.key
            {{- if .Values.tls.http }}
            - --http-tls-cert=/etc/elbowroom/tls/tls.crt
            - --http-tls-key=/etc/elbowroom/tls/tls.key
            {{- end }}
            - --read-token-file=/etc/elbowroom/read-token/token
            - --agent-service-account={{ .Release.Namespace }}/{{ $name }}-agent
            {{- if .Values.backend.agentTokenSecret }}
            - --agent-token-file=/etc/elbowroom/agent-token/token
            {{- end }}
            {{- range .Values.backend.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            # For "kubectl exec ... -- elbowroom nodes" and the other commands that ask this backend.
            - {name: ELBOWROOM_BACKEND, value: "localhost:9740"}
            - {name: ELBOWROOM_CA_FILE, value: /etc/elbowroom/tls/ca.crt}
            - {name: ELBOWROOM_TOKEN_FILE, value: /etc/elbowroom/read-token/token}
          ports:
            - {name: grpc, containerPort: 9740}
            - {name: http, containerPort: 9741}
          startupProbe:  # ten minutes, for a migration
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.backend.resources | nindent 12 }}
          {{- include "elbowroom.confined" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/elbowroom/settings, readOnly: true}
            - {name: tls, mountPath: /etc/elbowroom/tls, readOnly: true}
            - {name: read-token, mountPath: /etc/elbowroom/read-token, readOnly: true}
            {{- if .Values.backend.agentTokenSecret }}
            - {name: agent-token, mountPath: /etc/elbowroom/agent-token, readOnly: true}
            {{- end }}
            {{- if $sqlite }}
            - {name: database, mountPath: /var/lib/elbowroom}
            {{- else }}
            - {name: database, mountPath: /etc/elbowroom/database, readOnly: true}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.backend.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}-backend}
        - name: tls
          secret: {secretName: {{ $name }}-tls}
        - name: read-token
          secret: {secretName: {{ $name }}-read-token}
        {{- with .Values.backend.agentTokenSecret }}
        - name: agent-token
          secret: {secretName: {{ . | quote }}}
        {{- end }}
        - name: database
          {{- if not $sqlite }}
          secret: {secretName: {{ ternary $database.external.existingSecret (printf "%s-mysql" $name) $external | quote }}}
          {{- else if $database.persistence.enabled }}
          persistentVolumeClaim: {claimName: {{ $name }}-sqlite}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.backend.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- include "elbowroom.disruptionBudget" $backend }}
