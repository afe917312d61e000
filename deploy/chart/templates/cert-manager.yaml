{{- if .Values.tls.certManager.enabled }}
{{- $name := include "elbowroom.name" . }}
{{- $issuer := .Values.tls.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" (printf "%s-authority" $name) }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "elbowroom.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "elbowroom.metadata" (list . "authority") | nindent 2 }}
spec:
  isCA: true
  commonName: elbowroom authority
  duration: 87600h
  secretName: {{ $name }}-authority
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}  # a new key would orphan the server's certificate
  issuerRef: {kind: Issuer, name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "elbowroom.metadata" (list . "authority") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-authority}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "elbowroom.metadata" (list . "tls") | nindent 2 }}
spec:
  secretName: {{ $name }}-tls
  commonName: localhost
  dnsNames: {{ include "elbowroom.dnsNames" . }}
  ipAddresses: [127.0.0.1]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{- toYaml $issuer | nindent 4 }}
{{- end }}
