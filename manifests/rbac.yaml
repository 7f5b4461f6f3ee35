# Generated from manifests/chart by `make generate`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: green-system
  labels:
    pod-security.kubernetes.io/enforce: privileged # for the agent
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: green-agent
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-agent
    app.kubernetes.io/part-of: green-scheduler
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: green-scheduler
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: green-agent
  labels:
    app.kubernetes.io/name: green-agent
    app.kubernetes.io/part-of: green-scheduler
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
kind: ClusterRole
metadata:
  name: green-scheduler
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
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
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, localqueues, multikueueclusters, multikueueconfigs, resourceflavors, workloads]
    verbs: [get, list, watch]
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
  # To keep its own webhook's caBundle current.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [green-scheduler]
    verbs: [get, patch]
---
# Joins the built-in `view`, `edit` and `admin`, so a tenant has it just where it has one of them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: green-view
  labels:
    app.kubernetes.io/name: green-view
    app.kubernetes.io/part-of: green-scheduler
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [green-scheduler.io]
    resources:
      [carbonawarescalers, carbonpolicies, consolidationpolicies, gridzones, namespacecarbons, podcarbons, powerprofiles]
    verbs: [get, list, watch]
---
# Joins `edit` and `admin`. Only the scheduler writes a PodCarbon, a NamespaceCarbon or a status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: green-edit
  labels:
    app.kubernetes.io/name: green-edit
    app.kubernetes.io/part-of: green-scheduler
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [green-scheduler.io]
    resources: [carbonawarescalers, carbonpolicies]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: green-agent
  labels:
    app.kubernetes.io/name: green-agent
    app.kubernetes.io/part-of: green-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: green-agent}
subjects:
  - {kind: ServiceAccount, name: green-agent, namespace: "green-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: green-scheduler
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: green-scheduler}
subjects:
  - {kind: ServiceAccount, name: green-scheduler, namespace: "green-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: green-scheduler
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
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
  # The webhook's certificate. RBAC cannot limit `create` to one name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [green-scheduler-webhook]
    verbs: [patch]
---
# For those who may see every tenant's totals and readings through `kubectl green`. It is bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: green-reader
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-reader
    app.kubernetes.io/part-of: green-scheduler
rules:
  - apiGroups: [""]
    resources: [configmaps, pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
# For `kubectl green forecast`. This one ConfigMap has the zones' names and intensities, and nothing of their specs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: green-forecast
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-forecast
    app.kubernetes.io/part-of: green-scheduler
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [green-forecast]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: green-scheduler
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: green-scheduler}
subjects:
  - {kind: ServiceAccount, name: green-scheduler, namespace: "green-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: green-forecast
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-forecast
    app.kubernetes.io/part-of: green-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: green-forecast}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# API Priority and Fairness. Without these, our requests share one queue with those of every service account.
#
# The Lease goes where kube-scheduler's does, so that a busy API server cannot cost the leader its lease.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: green-scheduler-leader-election
  labels:
    app.kubernetes.io/name: green-scheduler-leader-election
    app.kubernetes.io/part-of: green-scheduler
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: green-scheduler, namespace: "green-system"}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: ["green-system"]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: green-scheduler
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
spec:
  priorityLevelConfiguration: {name: green-scheduler}
  matchingPrecedence: 1000
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: green-scheduler, namespace: "green-system"}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
---
# A write that hangs in a tenant's webhook keeps its seat in the API server. With a level of our own, ours
# take no seat from other controllers, and each namespace's requests queue apart.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: green-scheduler
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
spec:
  type: Limited
  limited:
    # With the API server's default limits that is 119 seats, and over 200 while others leave theirs unused.
    # If hanging writes took them all, those of healthy namespaces would queue, and seem to hang too.
    nominalConcurrencyShares: 60
    # Lent seats come back only after 10 s, which is too late for a burst of Bindings.
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 128, handSize: 6, queueLengthLimit: 50}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: green-scheduler-fields
  labels:
    app.kubernetes.io/name: green-scheduler-fields
    app.kubernetes.io/part-of: green-scheduler
spec:
  matchConstraints:
    resourceRules:
      # Every kind, since an administrator may let a scaler patch any that has a `scale` subresource.
      - {apiGroups: ["*"], apiVersions: ["*"], operations: [UPDATE], resources: ["*"]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [resourceclaims/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}
      - apiGroups: [kueue.x-k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [admissionchecks/status, workloads/status]
    # What the other policy covers, what is ours to write whole, and busy kinds that we have no right to update.
    excludeResourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [configmaps, endpoints, events, secrets]
      - apiGroups: [coordination.k8s.io, discovery.k8s.io, events.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: ["*"]
      - {apiGroups: [green-scheduler.io], apiVersions: ["*"], operations: [UPDATE], resources: [namespacecarbons, podcarbons]}
  failurePolicy: Fail
  matchConditions:
    - name: our-account
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:green-system:green-scheduler'
    # Nearly every Binding carries only our annotations. Passing it here spares the API server the rest.
    - name: not-a-plain-binding
      expression: >-
        oldObject != null || has(dyn(object).metadata.labels) ||
        dyn(object).metadata.?annotations.orValue({}).exists(k, !k.startsWith('green-scheduler.io/'))
  variables:
    - name: new
      expression: dyn(object)
    - name: old
      expression: "oldObject == null ? dyn({'metadata': {}}) : dyn(oldObject)"
    - name: resource
      expression: >-
        request.resource.resource + (request.resource.group == '' ? '' : '.' + request.resource.group) +
        (request.?subResource.orValue('') == '' ? '' : '/' + request.subResource)
    # Besides metadata. On any other kind we write only our labels and annotations.
    - name: writable
      expression: >-
        {
          'pods': ['spec.schedulingGates'],
          'pods/status': ['status.conditions', 'status.message', 'status.nominatedNodeName', 'status.reason'],
          'persistentvolumes': ['spec.claimRef'],
          'resourceclaims.resource.k8s.io': ['metadata.finalizers'],
          'resourceclaims.resource.k8s.io/status': ['status.allocation', 'status.devices', 'status.reservedFor'],
          'nodes': ['spec.taints'],
          'baremetalhosts.metal3.io': ['spec.online'],
          'consolidationpolicies.green-scheduler.io': ['metadata.finalizers'],
          'deployments.apps': ['spec.replicas'],
          'statefulsets.apps': ['spec.replicas'],
          'jobs.batch': ['spec.parallelism', 'spec.suspend'],
          'workloads.kueue.x-k8s.io/status': ['status.admissionChecks', 'status.nominatedClusterNames'],
          'admissionchecks.kueue.x-k8s.io/status': ['status.conditions'],
          'clusterqueues.kueue.x-k8s.io': ['spec.admissionChecksStrategy'],
          'cronjobs.batch': ['spec.suspend'],
          'horizontalpodautoscalers.autoscaling': ['spec.maxReplicas'],
          'scaledobjects.keda.sh': ['spec.maxReplicaCount'],
          'mutatingwebhookconfigurations.admissionregistration.k8s.io': ['webhooks']
        }[?variables.resource].orValue([])
    # The fields that this update changes, such as `spec.containers`.
    - name: changed
      expression: >-
        (variables.new.filter(k, !(k in variables.old) || variables.new[k] != variables.old[k]) + variables.old.filter(k, !(k in variables.new))).map(part,
          !(part in ['metadata', 'spec', 'status']) ? [part] :
          [variables.new[?part].orValue({})].map(now, [variables.old[?part].orValue({})].map(was,
            (now.filter(k, !(k in was) || now[k] != was[k]) + was.filter(k, !(k in now))).map(k, part + '.' + k))[0])[0])
    # Labels and annotations that are Kubernetes' own, or KEDA's. Since 1.33 it can copy a node's zone to a Binding.
    - name: otherKeys
      expression: >-
        {
          'nodes': ['node.kubernetes.io/exclude-disruption'],
          'persistentvolumeclaims': ['volume.kubernetes.io/selected-node'],
          'persistentvolumes': ['pv.kubernetes.io/bound-by-controller'],
          'scaledobjects.keda.sh': ['autoscaling.keda.sh/paused-replicas'],
          'pods/binding': [
            'topology.kubernetes.io/region', 'topology.kubernetes.io/zone', 'topology.k8s.io/region', 'topology.k8s.io/zone'
          ]
        }[?variables.resource].orValue([])
  validations:
    - message: green-scheduler may change only its own labels and annotations
      reason: Forbidden
      expression: >-
        ['labels', 'annotations'].all(part,
          [variables.new.metadata[?part].orValue({})].all(now, [variables.old.metadata[?part].orValue({})].all(was,
            (now.filter(k, !(k in was) || now[k] != was[k]) + was.filter(k, !(k in now))).all(k,
              k.startsWith('green-scheduler.io/') || k == 'kueue.x-k8s.io/admission-gated-by' || k in variables.otherKeys ||
              k in now && has(variables.new.metadata.managedFields) &&
              variables.new.metadata.managedFields != variables.old.metadata.?managedFields.orValue([]) &&
              !variables.new.metadata.managedFields.exists(manager,
                manager.?fieldsV1[?'f:metadata'][?('f:' + part)][?('f:' + k)].hasValue())))))
    - message: green-scheduler may change only the fields that it needs to schedule and to scale
      reason: Forbidden
      expression: >-
        oldObject == null || variables.changed.all(fields, fields.all(field,
          field in variables.writable ||
          field in ['metadata.annotations', 'metadata.generation', 'metadata.labels', 'metadata.managedFields']))
    - message: green-scheduler may lift only its own scheduling gate
      reason: Forbidden
      expression: >-
        variables.resource != 'pods' || variables.old.spec.?schedulingGates.orValue([]).all(gate,
          gate.name.startsWith('green-scheduler.io/') || gate in variables.new.spec.?schedulingGates.orValue([]))
    - message: green-scheduler may lift only its own admission gate, and add none
      reason: Forbidden
      expression: >-
        [[variables.new, variables.old].map(each,
          each.metadata.?annotations[?'kueue.x-k8s.io/admission-gated-by'].orValue('').split(',').map(gate, gate.trim()))].all(gates,
          gates[0].all(gate, gate == '' || gate in gates[1]) &&
          gates[1].all(gate, gate in ['', 'green-scheduler.io/carbon'] || gate in gates[0]))
    # Retry would evict a Workload, and Rejected would deactivate it.
    - message: green-scheduler may only pass an admission check that is Pending, or say why it is
      reason: Forbidden
      expression: >-
        variables.resource != 'workloads.kueue.x-k8s.io/status' ||
        [variables.new.?status.?admissionChecks.orValue([])].all(now, [variables.old.?status.?admissionChecks.orValue([])].all(was,
          size(now) == size(was) && now.all(entry, entry in was ||
            entry.state in ['Pending', 'Ready'] && was.exists(old, old.name == entry.name && old.state == 'Pending'))))
    - message: green-scheduler may activate only its own admission checks
      reason: Forbidden
      expression: >-
        variables.resource != 'admissionchecks.kueue.x-k8s.io/status' ||
        variables.old.spec.controllerName == 'green-scheduler.io/carbon'
    - message: green-scheduler may only take admission checks out of a ClusterQueue
      reason: Forbidden
      expression: >-
        variables.resource != 'clusterqueues.kueue.x-k8s.io' ||
        variables.new.spec.?admissionChecksStrategy.?admissionChecks.orValue([]).all(now,
          variables.old.spec.?admissionChecksStrategy.?admissionChecks.orValue([]).exists(was,
            was.name == now.name && was.?onFlavors.orValue([]) == now.?onFlavors.orValue([])))
    - message: green-scheduler may change only the conditions PodScheduled and DisruptionTarget
      reason: Forbidden
      expression: >-
        variables.resource != 'pods/status' ||
        [variables.new.status.?conditions.orValue([])].all(now, [variables.old.status.?conditions.orValue([])].all(was,
          (now + was).all(condition,
            condition.type in ['PodScheduled', 'DisruptionTarget'] || condition.type.startsWith('green-scheduler.io/') ||
            condition in now && condition in was)))
    # NoExecute would evict pods past their disruption budgets.
    - message: green-scheduler may change only its own taints, and none of them may be NoExecute
      reason: Forbidden
      expression: >-
        variables.resource != 'nodes' ||
        [variables.new.spec.?taints.orValue([])].all(now, [variables.old.spec.?taints.orValue([])].all(was,
          (now + was).all(taint, taint in now && taint in was ||
            taint.key in ['green-scheduler.io/closed', 'green-scheduler.io/unneeded'] &&
            (taint.effect != 'NoExecute' || taint in was))))
    # Our other marks on these are the administrator's word on which nodes may go, and which machine each is.
    - message: green-scheduler may change only its record and its limits on a node, and no label or annotation of a host
      reason: Forbidden
      expression: >-
        !(variables.resource in ['nodes', 'baremetalhosts.metal3.io']) ||
        ['labels', 'annotations'].all(part,
          [variables.new.metadata[?part].orValue({})].all(now, [variables.old.metadata[?part].orValue({})].all(was,
            (now.filter(k, !(k in was) || now[k] != was[k]) + was.filter(k, !(k in now))).all(k,
              variables.resource == 'nodes' && (k in ['green-scheduler.io/consolidation', 'green-scheduler.io/node-limits'] || k in variables.otherKeys) ||
              k in now && has(variables.new.metadata.managedFields) &&
              variables.new.metadata.managedFields != variables.old.metadata.?managedFields.orValue([]) &&
              !variables.new.metadata.managedFields.exists(manager,
                manager.?fieldsV1[?'f:metadata'][?('f:' + part)][?('f:' + k)].hasValue())))))
    - message: green-scheduler may change only its own finalizer
      reason: Forbidden
      expression: >-
        !variables.resource.startsWith('consolidationpolicies.') ||
        [variables.new.metadata.?finalizers.orValue([])].all(now, [variables.old.metadata.?finalizers.orValue([])].all(was,
          (now + was).all(name, name.startsWith('green-scheduler.io/') || name in now && name in was)))
    - message: green-scheduler may add only the finalizer of an allocation to a ResourceClaim, and remove none
      reason: Forbidden
      expression: >-
        variables.resource != 'resourceclaims.resource.k8s.io' ||
        [variables.new.metadata.?finalizers.orValue([])].all(now, [variables.old.metadata.?finalizers.orValue([])].all(was,
          (now + was).all(name, name in now && (name in was || name == 'resource.kubernetes.io/delete-protection'))))
    # These are the drivers' to write. The API server drops them when an allocation is cleared.
    - message: green-scheduler may not write the status of a claim's devices
      reason: Forbidden
      expression: >-
        variables.resource != 'resourceclaims.resource.k8s.io/status' || !variables.new.?status.?allocation.hasValue() ||
        variables.new.status.?devices.orValue([]) == variables.old.?status.?devices.orValue([])
    - message: green-scheduler may not take a volume from its claim
      reason: Forbidden
      expression: >-
        variables.resource != 'persistentvolumes' || !has(variables.old.spec.claimRef) ||
        ['namespace', 'name', 'uid'].all(k,
          !(k in variables.old.spec.claimRef) || variables.new.spec.?claimRef[?k].orValue('') == variables.old.spec.claimRef[k])
    - message: green-scheduler may change only the caBundle of its webhook
      reason: Forbidden
      expression: >-
        !variables.resource.startsWith('mutatingwebhookconfigurations.') ||
        size(variables.new.?webhooks.orValue([])) == size(variables.old.?webhooks.orValue([])) &&
        variables.new.?webhooks.orValue([]).all(now, variables.old.webhooks.exists(was,
          (now.filter(k, !(k in was) || now[k] != was[k]) + was.filter(k, !(k in now))).all(k, k == 'clientConfig') &&
          (now.clientConfig.filter(k, !(k in was.clientConfig) || now.clientConfig[k] != was.clientConfig[k]) + was.clientConfig.filter(k, !(k in now.clientConfig))).all(k, k == 'caBundle')))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: green-scheduler-storage
  labels:
    app.kubernetes.io/name: green-scheduler-storage
    app.kubernetes.io/part-of: green-scheduler
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "green-system"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [configmaps, secrets]}
  failurePolicy: Fail
  matchConditions:
    - name: our-account
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:green-system:green-scheduler'
  variables:
    - name: new
      expression: dyn(object)
    - name: old
      expression: "oldObject == null ? dyn({'metadata': {}}) : dyn(oldObject)"
  validations:
    # Kubernetes would fill a Secret of the type service-account-token with any account's token, for us to read.
    - message: green-scheduler may write only the Opaque Secret of its webhook
      reason: Forbidden
      expression: >-
        request.resource.resource != 'secrets' ||
        variables.new.metadata.name.endsWith('-scheduler-webhook') && (oldObject != null || variables.new.type == 'Opaque')
    # An annotation can ask another controller to copy a Secret from elsewhere into ours.
    - message: green-scheduler may change only its own labels and annotations
      reason: Forbidden
      expression: >-
        request.resource.resource != 'secrets' ||
        ['labels', 'annotations'].all(part,
          [variables.new.metadata[?part].orValue({})].all(now, [variables.old.metadata[?part].orValue({})].all(was,
            (now.filter(k, !(k in was) || now[k] != was[k]) + was.filter(k, !(k in now))).all(k,
              k.startsWith('green-scheduler.io/') ||
              k in now && has(variables.new.metadata.managedFields) &&
              variables.new.metadata.managedFields != variables.old.metadata.?managedFields.orValue([]) &&
              !variables.new.metadata.managedFields.exists(manager,
                manager.?fieldsV1[?'f:metadata'][?('f:' + part)][?('f:' + k)].hasValue())))))
    - message: green-scheduler may write only ConfigMaps that have one of its labels
      reason: Forbidden
      expression: >-
        request.resource.resource != 'configmaps' || [dyn(object), dyn(oldObject)].all(each,
          each == null || each.metadata.?labels.orValue({}).exists(k, k.startsWith('green-scheduler.io/')))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: green-scheduler-fields
  labels:
    app.kubernetes.io/name: green-scheduler-fields
    app.kubernetes.io/part-of: green-scheduler
spec:
  policyName: green-scheduler-fields
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: green-scheduler-storage
  labels:
    app.kubernetes.io/name: green-scheduler-storage
    app.kubernetes.io/part-of: green-scheduler
spec:
  policyName: green-scheduler-storage
  validationActions: [Deny]
