{{- if include "green.enabled" (list . "agent") }}
{{- $name := printf "%s-agent" .Values.schedulerName -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "green.metadata" (list . "green-agent") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "green.clusterMetadata" $name | nindent 2 }}
rules:
  # Each agent follows only its own node and that node's pods, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # To tell which pod holds a claimed GPU, it reads the claims of its own pods and the slices of its own node.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "green.clusterMetadata" $name | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: green-agent, namespace: {{ quote .Release.Namespace }}}
{{- end }}
