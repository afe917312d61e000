apiVersion: v1
kind: Service
metadata:
  name: {{ include "elbowroom.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "elbowroom.labels" (list . "backend") | nindent 4 }}
spec:
  selector: {{- include "elbowroom.selector" (list . "backend") | nindent 4 }}
  ports:
    - {name: grpc, port: 9740, targetPort: grpc, appProtocol: tls}
    - {name: http, port: 9741, targetPort: http, appProtocol: {{ ternary "https" "http" .Values.tls.http }}}
