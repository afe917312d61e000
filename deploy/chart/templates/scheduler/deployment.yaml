{{- if .Values.scheduler.enabled }}
{{- $name := include "elbowroom.name" . }}
{{- $scheduler := list . "scheduler" }}
{{- /* A managed cluster's version has a suffix, as in v1.34.1-gke.100, that the stock image's tag has not. */}}
{{- $version := regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "elbowroom.metadata" $scheduler | nindent 2 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  selector:
    matchLabels: {{- include "elbowroom.selector" $scheduler | nindent 6 }}
  template:
    metadata:
      labels: {{- include "elbowroom.labels" $scheduler | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/scheduler/config.yaml") . | sha256sum | quote }}
        {{- with .Values.scheduler.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}-scheduler
      {{- include "elbowroom.placement" $scheduler | nindent 6 }}
      {{- include "elbowroom.spread" $scheduler | nindent 6 }}
      {{- include "elbowroom.nonRoot" 65532 | nindent 6 }}
      containers:
        - name: scheduler
          {{- include "elbowroom.image" (list .Values.scheduler.image $version) | nindent 10 }}
          command:
            - kube-scheduler
            - --config=/etc/elbowroom/scheduler/config.yaml
            # Its /metrics then takes tokens but no client certificates, and it needs no role in kube-system.
            - --authentication-skip-lookup
          ports:
            - {name: https, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.scheduler.resources | nindent 12 }}
          {{- include "elbowroom.confined" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/elbowroom/scheduler, readOnly: true}
            {{- if .Values.tls.http }}
            - {name: authority, mountPath: /etc/elbowroom/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-scheduler}
        {{- if .Values.tls.http }}
        - name: authority
          secret:
            secretName: {{ $name }}-tls
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
{{- include "elbowroom.disruptionBudget" $scheduler }}
{{- end }}
