{{- if include "green.enabled" (list . "webhook") -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "green.clusterMetadata" (include "green.service" .) | nindent 2 }}
  annotations:
    # AKS would add to the namespaceSelector, and Helm's next upgrade would fail on the conflict.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: defer.green-scheduler.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    # Kueue's webhook comes after ours, and only then is it known what Kueue queues.
    reinvocationPolicy: IfNeeded
    # The scheduler fills in the caBundle.
    clientConfig:
      service: {name: {{ include "green.service" . }}, namespace: {{ quote .Release.Namespace }}, path: /defer}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    namespaceSelector:
      matchLabels: {green-scheduler.io/defer: enabled}
      # Whatever their labels, our pods and the cluster's own never wait for us.
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}, kube-system]}
  {{- if include "green.enabled" (list . "kueue") }}
  - name: kueue.green-scheduler.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    # No objectSelector: Kueue's webhook may yet add its default queue's label, and the API server calls
    # again only the webhooks that it has called before.
    reinvocationPolicy: IfNeeded
    clientConfig:
      service: {name: {{ include "green.service" . }}, namespace: {{ quote .Release.Namespace }}, path: /kueue}
    # The scheduler has the right to patch each of these, to lift the gate again.
    rules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs], scope: Namespaced}
      - {apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [jobsets], scope: Namespaced}
      - apiGroups: [kubeflow.org]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
        scope: Namespaced
      - {apiGroups: [ray.io], apiVersions: ["*"], operations: [CREATE], resources: [rayjobs], scope: Namespaced}
      - {apiGroups: [sparkoperator.k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [sparkapplications], scope: Namespaced}
      - {apiGroups: [trainer.kubeflow.org], apiVersions: ["*"], operations: [CREATE], resources: [trainjobs], scope: Namespaced}
      - {apiGroups: [workload.codeflare.dev], apiVersions: ["*"], operations: [CREATE], resources: [appwrappers], scope: Namespaced}
    namespaceSelector:
      matchLabels: {green-scheduler.io/defer: enabled}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}, kube-system]}
  {{- end }}
{{- end }}
