apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "green.metadata" (list . "green-scheduler") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "green.clusterMetadata" (include "green.service" .) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, resourcequotas, services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  {{- if not .Values.reportingOnly }}
  # patch: for the annotations of a pod's pin and power limits. delete: to preempt.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # To reserve a volume for a claim, or to name the node on which one is provisioned.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  # To allocate devices. From Kubernetes 1.36 a change of the allocation is also checked against `binding`.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding, resourceclaims/status]
    verbs: [patch]
  {{- end }}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # To know the other installations in the cluster, and leave their things alone.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  # What pods use: for right-sizing, and for accounting on nodes without an agent.
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  # A pod inherits annotations from its owners.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get, list, watch]
  # The common custom owners, for their annotations and deadlines. A pod under one that cannot be read never waits.
  - apiGroups: [argoproj.io]
    resources: [cronworkflows, workflows]
    verbs: [get]
  - apiGroups: [sparkoperator.k8s.io]
    resources: [scheduledsparkapplications, sparkapplications]
    verbs: [get]
  - apiGroups: [spark.apache.org]
    resources: [sparkapplications]
    verbs: [get]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get]
  - apiGroups: [keda.sh]
    resources: [scaledjobs]
    verbs: [get]
  - apiGroups: [tekton.dev]
    resources: [customruns, pipelineruns, taskruns]
    verbs: [get]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, mxjobs, paddlejobs, pytorchjobs, scheduledworkflows, tfjobs, xgboostjobs]
    verbs: [get]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [get]
  - apiGroups: [ray.io]
    resources: [rayclusters, raycronjobs, rayjobs, rayservices]
    verbs: [get]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [get]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [get, list, watch]
  {{- if include "green.enabled" (list . "scalers") }}
  # What a CarbonAwareScaler scales. Its owner's replicas are recorded on it in the same write.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [patch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [patch]
  {{- end }}
  {{- if dig "enabled" true (.Values.kueue | default dict) }}
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, localqueues, multikueueclusters, multikueueconfigs, resourceflavors, workloads]
    verbs: [get, list, watch]
  {{- end }}
  {{- if include "green.enabled" (list . "kueue") }}
  # To note a plan, answer our AdmissionCheck and nominate clusters. The uninstall takes that check out of the queues.
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks/status, clusterqueues, workloads, workloads/status]
    verbs: [patch]
  # To lift our admission gate, which is an annotation on whatever a Workload stands for.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [patch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [patch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [patch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [patch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs]
    verbs: [patch]
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: [patch]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [patch]
  {{- end }}
  {{- if include "green.enabled" (list . "consolidation") }}
  # What a ConsolidationPolicy needs: to taint nodes, move their pods, and switch their hosts.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [get, list, patch]
  {{- end }}
  {{- if and (include "green.enabled" (list . "agent")) .Values.agent.powerControl }}
  # To tell each node's agent the bounds of its PowerProfile.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  {{- end }}
  # patch: for the finalizer that keeps a policy until its nodes are back.
  - apiGroups: [green-scheduler.io]
    resources: [consolidationpolicies]
    verbs: [get, list, watch, patch]
  - apiGroups: [green-scheduler.io]
    resources: [consolidationpolicies/status]
    verbs: [patch]
  # Only the ConfigMaps that GridZones name are read, but they may be in any namespace.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [green-scheduler.io]
    resources: [carbonawarescalers, carbonpolicies, gridzones, powerprofiles]
    verbs: [list, watch]
  - apiGroups: [green-scheduler.io]
    resources: [carbonawarescalers/status, carbonpolicies/status, gridzones/status, powerprofiles/status]
    verbs: [patch]
  - apiGroups: [green-scheduler.io]
    resources: [podcarbons]
    verbs: [list, create, patch, delete]
  - apiGroups: [green-scheduler.io]
    resources: [namespacecarbons]
    verbs: [list, watch, create, patch, delete]
  {{- if include "green.enabled" (list . "webhook") }}
  # To keep its own webhook's caBundle current.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ include "green.service" . }}]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "green.clusterMetadata" (include "green.service" .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "green.service" . }}}
subjects:
  - {kind: ServiceAccount, name: green-scheduler, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "green.metadata" (list . "green-scheduler") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  # What the scheduler has learned, such as each zone's history.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, update, delete]
  # The tokens that GridZones name, and the BMC logins that ConsolidationPolicies name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  {{- if include "green.enabled" (list . "webhook") }}
  # The webhook's certificate. RBAC cannot limit `create` to one name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "green.service" . }}-webhook]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "green.metadata" (list . "green-scheduler") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: green-scheduler}
subjects:
  - {kind: ServiceAccount, name: green-scheduler, namespace: {{ quote .Release.Namespace }}}
