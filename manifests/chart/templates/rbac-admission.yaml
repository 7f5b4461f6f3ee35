{{- /*
RBAC can allow a patch, but cannot say of which fields. These two policies do. They judge only requests from
the scheduler's account, which the rescue and the uninstall share.

They use no messageExpression, because the API server evaluates one even for a request that it admits.
*/ -}}

{{- /* Takes two CEL maps, and gives the keys in which they differ. */ -}}
{{- define "green.cel.changed" -}}
{{- $new := index . 0 }}{{ $old := index . 1 -}}
({{ $new }}.filter(k, !(k in {{ $old }}) || {{ $new }}[k] != {{ $old }}[k]) + {{ $old }}.filter(k, !(k in {{ $new }})))
{{- end }}

{{- /*
Takes a CEL test of the key `k`, and holds if no label or annotation changes but those that pass it.

Mutating webhooks run before a policy, and many stamp a label or an annotation on every write. If that counted
against us, a pod would keep our gate for good. The API server tells the two apart: before any webhook runs, it
records in managedFields each key that the client set. So a changed key that no manager claims is a webhook's.
That is believed only if the record was really made, since a client can have it emptied or left as it was.
*/ -}}
{{- define "green.cel.onlyOurKeys" -}}
['labels', 'annotations'].all(part,
  [variables.new.metadata[?part].orValue({})].all(now, [variables.old.metadata[?part].orValue({})].all(was,
    {{ include "green.cel.changed" (list "now" "was") }}.all(k,
      {{ . }} ||
      k in now && has(variables.new.metadata.managedFields) &&
      variables.new.metadata.managedFields != variables.old.metadata.?managedFields.orValue([]) &&
      !variables.new.metadata.managedFields.exists(manager,
        manager.?fieldsV1[?'f:metadata'][?('f:' + part)][?('f:' + k)].hasValue())))))
{{- end }}

{{- define "green.cel.ourAccount" -}}
- name: our-account
  expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:{{ .Release.Namespace }}:green-scheduler'
{{- end }}

{{- define "green.cel.objects" -}}
- name: new
  expression: dyn(object)
- name: old
  expression: "oldObject == null ? dyn({'metadata': {}}) : dyn(oldObject)"
{{- end }}

{{- /* `helm upgrade --reuse-values` from 0.1.0 brings no such value, and must get the policies too. */}}
{{- if dig "enabled" true (.Values.admissionPolicy | default dict) }}
{{- $fields := printf "%s-fields" (include "green.service" .) }}
{{- $storage := printf "%s-storage" (include "green.service" .) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "green.clusterMetadata" $fields | nindent 2 }}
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
    {{- include "green.cel.ourAccount" . | nindent 4 }}
    # Nearly every Binding carries only our annotations. Passing it here spares the API server the rest.
    - name: not-a-plain-binding
      expression: >-
        oldObject != null || has(dyn(object).metadata.labels) ||
        dyn(object).metadata.?annotations.orValue({}).exists(k, !k.startsWith('green-scheduler.io/'))
  variables:
    {{- include "green.cel.objects" . | nindent 4 }}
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
          {{- /* Kueue's gate needs the right to patch a Job too, but only for an annotation. */}}
          {{- if include "green.enabled" (list . "scalers") }}
          'jobs.batch': ['spec.parallelism', 'spec.suspend'],
          {{- end }}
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
        {{ include "green.cel.changed" (list "variables.new" "variables.old") }}.map(part,
          !(part in ['metadata', 'spec', 'status']) ? [part] :
          [variables.new[?part].orValue({})].map(now, [variables.old[?part].orValue({})].map(was,
            {{ include "green.cel.changed" (list "now" "was") }}.map(k, part + '.' + k))[0])[0])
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
        {{- include "green.cel.onlyOurKeys" "k.startsWith('green-scheduler.io/') || k == 'kueue.x-k8s.io/admission-gated-by' || k in variables.otherKeys" | nindent 8 }}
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
        {{- include "green.cel.onlyOurKeys" "variables.resource == 'nodes' && (k in ['green-scheduler.io/consolidation', 'green-scheduler.io/node-limits'] || k in variables.otherKeys)" | nindent 8 }}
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
          {{ include "green.cel.changed" (list "now" "was") }}.all(k, k == 'clientConfig') &&
          {{ include "green.cel.changed" (list "now.clientConfig" "was.clientConfig") }}.all(k, k == 'caBundle')))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "green.clusterMetadata" $storage | nindent 2 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [configmaps, secrets]}
  failurePolicy: Fail
  matchConditions:
    {{- include "green.cel.ourAccount" . | nindent 4 }}
  variables:
    {{- include "green.cel.objects" . | nindent 4 }}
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
        {{- include "green.cel.onlyOurKeys" "k.startsWith('green-scheduler.io/')" | nindent 8 }}
    - message: green-scheduler may write only ConfigMaps that have one of its labels
      reason: Forbidden
      expression: >-
        request.resource.resource != 'configmaps' || [dyn(object), dyn(oldObject)].all(each,
          each == null || each.metadata.?labels.orValue({}).exists(k, k.startsWith('green-scheduler.io/')))
{{- range list $fields $storage }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "green.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
