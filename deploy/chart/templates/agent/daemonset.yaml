{{- $name := include "elbowroom.name" . }}
{{- $split := include "elbowroom.split" . }}
{{- range $component, $values := include "elbowroom.agents" . | fromJson }}
{{- $agent := list $ $component $values }}
{{- $capabilities := hasKey $values "capabilities" | ternary $values.capabilities (without (list $values.capability) "none") }}
{{- /*
A container's own /proc and /sys already show the whole machine, apart from its cgroups. The host's would add every
process, and mounts such as debugfs and binfmt_misc, which many runtimes leave writable below a read-only mount.
*/}}
{{- $folders := dict "cgroup" "/sys/fs/cgroup" }}
{{- $enforcer := $values.enforcer | default dict }}
{{- $enforcing := include "elbowroom.switch" $enforcer.mode }}
{{- $kills := and (eq $enforcing "on") $enforcer.cgroupV1 }}
{{- $connection := list (printf "--backend=%s:9740" (include "elbowroom.host" $)) }}
{{- if $split }}
  {{- $connection = list (printf "--backend=%s-ingest.%s.svc:9740" $name $.Release.Namespace) (printf "--server-name=%s" (include "elbowroom.host" $)) }}
{{- end }}
{{- $connection = concat $connection (list "--ca-file=/etc/elbowroom/ca.crt" "--token-file=/etc/elbowroom/token") }}
{{- $nodeName := dict "name" "ELBOWROOM_NODE_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName")) }}
{{- if $values.resctrl }}
  {{- $_ := set $folders "resctrl" "/sys/fs/resctrl" }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "elbowroom.metadata" (list $ $component) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "elbowroom.selector" $agent | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}  # never two agents on one spool
  template:
    metadata: {{- include "elbowroom.podMetadata" $agent | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}-agent
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 10
      {{- if $kills }}
      hostPID: true  # on cgroup v1 the enforcer must itself kill a borrower that is over its limit
      {{- end }}
      {{- include "elbowroom.placement" $agent | nindent 6 }}
      securityContext:
        runAsUser: 0  # only root can read the UUID that kubelet reports
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
        {{- with $values.seLinuxOptions }}
        seLinuxOptions: {{- toYaml . | nindent 10 }}
        {{- end }}
      containers:
        - name: agent
          {{- include "elbowroom.image" (list $.Values.image $.Chart.AppVersion) | nindent 10 }}
          args:
            - agent
            {{- toYaml $connection | nindent 12 }}
            - --health={{ include "elbowroom.listen" (list $ 9742) }}
            - --log-level={{ $.Values.logLevel }}
            {{- include "elbowroom.more" (list $values.extraArgs 12) }}
          {{- /* Variables, so that "kubectl exec ... -- elbowroom doctor" has them too. */}}
          {{- $variables := list
            (dict "name" "ELBOWROOM_STATE_DIR" "value" "/var/lib/elbowroom")
            (dict "name" "ELBOWROOM_POD_COUNTERS" "value" (toString $values.podCounters))
            $nodeName }}
          {{- include "elbowroom.environment" (list $values $variables) | trim | nindent 10 }}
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
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            privileged: false
            readOnlyRootFilesystem: true
            {{- /* Kubernetes holds that SYS_ADMIN always allows escalation. */}}
            {{- if not (has "SYS_ADMIN" $capabilities) }}
            allowPrivilegeEscalation: false
            {{- end }}
            capabilities:
              drop: [ALL]
              {{- with $capabilities }}
              add: {{ toJson . }}
              {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: credentials, mountPath: /etc/elbowroom, readOnly: true}
            - {name: state, mountPath: /var/lib/elbowroom}
            {{- range $volume, $path := $folders }}
            - {name: {{ $volume }}, mountPath: {{ $path }}, readOnly: true, recursiveReadOnly: IfPossible}
            {{- end }}
            {{- if $values.machineIdFile }}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            {{- end }}
            {{- include "elbowroom.more" (list $values.extraVolumeMounts 12) }}
        {{- if ne $enforcing "off" }}
        - name: enforcer
          {{- include "elbowroom.image" (list $.Values.image $.Chart.AppVersion) | nindent 10 }}
          args:
            - enforcer
            {{- toYaml $connection | nindent 12 }}
            - --state-dir=/var/lib/elbowroom
            - --log-level={{ $.Values.logLevel }}
            {{- if eq $enforcing "dry-run" }}
            - --dry-run
            {{- end }}
          env: {{- list $nodeName | toYaml | nindent 12 }}
          resources: {{- $enforcer.resources | default $values.resources | toYaml | nindent 12 }}
          securityContext:
            privileged: false
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              {{- if $kills }}
              add: [KILL]
              {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: credentials, mountPath: /etc/elbowroom, readOnly: true}
            - {name: enforcer-state, mountPath: /var/lib/elbowroom}
            - {name: cgroup, mountPath: /sys/fs/cgroup, readOnly: {{ eq $enforcing "dry-run" }}}
        {{- end }}
      volumes:
        {{- if ne $enforcing "off" }}
        - name: enforcer-state  # it outlives the container, and goes with the pod
          emptyDir: {}
        {{- end }}
        - name: credentials
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: elbowroom, expirationSeconds: 3600}
              - secret:
                  name: {{ include "elbowroom.secret" (list $ "tls") | quote }}
                  items: [{key: ca.crt, path: ca.crt}]
        - name: state
          hostPath: {path: {{ $values.stateDir | quote }}, type: DirectoryOrCreate}
        {{- range $volume, $path := $folders }}
        - name: {{ $volume }}
          hostPath: {path: {{ $path }}, type: Directory}
        {{- end }}
        {{- with $values.machineIdFile }}
        - name: machine-id
          hostPath: {path: {{ . | quote }}, type: File}
        {{- end }}
        {{- include "elbowroom.more" (list $values.extraVolumes 8) }}
{{- end }}
