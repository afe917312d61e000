{{- $name := include "elbowroom.name" . }}
{{- $agent := list . "agent" }}
{{- /*
A container's own /proc and /sys already show the whole machine, apart from its cgroups. The host's would add every
process, and mounts such as debugfs and binfmt_misc, which many runtimes leave writable below a read-only mount.
*/}}
{{- $folders := dict "cgroup" "/sys/fs/cgroup" }}
{{- if .Values.agent.resctrl }}
  {{- $_ := set $folders "resctrl" "/sys/fs/resctrl" }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "elbowroom.metadata" $agent | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "elbowroom.selector" $agent | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}  # never two agents on one spool
  template:
    metadata:
      labels: {{- include "elbowroom.labels" $agent | nindent 8 }}
      {{- with .Values.agent.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}-agent
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 10
      {{- include "elbowroom.placement" $agent | nindent 6 }}
      securityContext:
        runAsUser: 0  # only root can read the UUID that kubelet reports
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          {{- include "elbowroom.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          args:
            - agent
            - --backend={{ include "elbowroom.host" . }}:9740
            - --ca-file=/etc/elbowroom/ca.crt
            - --token-file=/etc/elbowroom/token
            - --state-dir=/var/lib/elbowroom
            - --health={{ include "elbowroom.listen" (list . 9742) }}
            - --log-level={{ .Values.logLevel }}
            {{- range .Values.agent.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:  # variables, so that "kubectl exec ... -- elbowroom doctor" has them too
            - {name: ELBOWROOM_POD_COUNTERS, value: {{ .Values.agent.podCounters | quote }}}
            - name: ELBOWROOM_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: health, containerPort: 9742}
          # Healthy while it samples, whether or not a backend listens.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          securityContext:
            privileged: false
            readOnlyRootFilesystem: true
            {{- /* Kubernetes holds that SYS_ADMIN always allows escalation. */}}
            {{- if ne .Values.agent.capability "SYS_ADMIN" }}
            allowPrivilegeEscalation: false
            {{- end }}
            capabilities:
              drop: [ALL]
              {{- if ne .Values.agent.capability "none" }}
              add: [{{ .Values.agent.capability }}]
              {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: credentials, mountPath: /etc/elbowroom, readOnly: true}
            - {name: state, mountPath: /var/lib/elbowroom}
            {{- range $volume, $path := $folders }}
            - {name: {{ $volume }}, mountPath: {{ $path }}, readOnly: true, recursiveReadOnly: IfPossible}
            {{- end }}
            {{- if .Values.agent.machineIdFile }}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            {{- end }}
      volumes:
        - name: credentials
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: elbowroom, expirationSeconds: 3600}
              - secret:
                  name: {{ $name }}-tls
                  items: [{key: ca.crt, path: ca.crt}]
        - name: state
          hostPath: {path: {{ .Values.agent.stateDir | quote }}, type: DirectoryOrCreate}
        {{- range $volume, $path := $folders }}
        - name: {{ $volume }}
          hostPath: {path: {{ $path }}, type: Directory}
        {{- end }}
        {{- with .Values.agent.machineIdFile }}
        - name: machine-id
          hostPath: {path: {{ . | quote }}, type: File}
        {{- end }}
