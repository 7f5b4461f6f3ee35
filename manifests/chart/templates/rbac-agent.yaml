{{- if .Values.agent.enabled -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "green.metadata" (list . "green-agent") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "green.clusterMetadata" "green-agent" | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "green.clusterMetadata" "green-agent" | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: green-agent}
subjects:
  - {kind: ServiceAccount, name: green-agent, namespace: {{ quote .Release.Namespace }}}
{{- end }}
