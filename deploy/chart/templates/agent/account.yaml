# No role is bound to it. Its token is for the audience "elbowroom" alone, which the API server refuses.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "elbowroom.metadata" (list . "agent") | nindent 2 }}
automountServiceAccountToken: false
