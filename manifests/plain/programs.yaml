# Generated from manifests/chart by `make generate`. Do not edit.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: green-scheduler
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: green-scheduler}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9740}, {port: 9741}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: green-scheduler}
        - namespaceSelector:
            matchExpressions:
            - key: kubernetes.io/metadata.name
              operator: In
              values:
              - kube-system
              - monitoring
    # No selector names the API server on every cluster.
    - ports: [{port: 9743}]
---
# GKE admits the two system priority classes only in a namespace that has a quota for them. It is not meant to
# limit anything, and it does not count other pods.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: green-critical-pods
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-critical-pods
    app.kubernetes.io/part-of: green-scheduler
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: green-scheduler
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
spec:
  # Neither a lone replica nor a broken one holds up a drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: green-scheduler}
---
apiVersion: v1
kind: Service
metadata:
  name: green-agent
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-agent
    app.kubernetes.io/part-of: green-scheduler
spec:
  # Only for Prometheus to find the agents by.
  clusterIP: None
  selector: {app.kubernetes.io/name: green-agent}
  ports:
    - {name: http, port: 9741, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: green-scheduler
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
spec:
  selector: {app.kubernetes.io/name: green-scheduler}
  ports:
    - {name: http, port: 9740, targetPort: http}
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: green-agent
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-agent
    app.kubernetes.io/part-of: green-scheduler
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: green-agent}
  updateStrategy:
    # Pins outlast the agent, and a node without one is still scheduled.
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: green-agent
        app.kubernetes.io/part-of: green-scheduler
    spec:
      serviceAccountName: green-agent
      # To see how long a pinned pod waits for its CPUs, and whose processes use a GPU.
      hostPID: true
      schedulerName: default-scheduler
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
                - kwok
              - key: virtualization
                operator: NotIn
                values:
                - virtualnode2
              - key: node-role.kubernetes.io/virtual-node
                operator: DoesNotExist
              - key: liqo.io/type
                operator: NotIn
                values:
                - virtual-node
              - key: virtual-kubelet.io/provider
                operator: DoesNotExist
              - key: node.kubernetes.io/instance-type
                operator: NotIn
                values:
                - eklet
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      containers:
        - name: agent
          image: green-agent:0.2.0
          imagePullPolicy: IfNotPresent
          args:
            - --scheduler-name=green
            - --log-level=info
            - --sys-root=/host/sys
            - --cgroup-root=/host/cgroup
            - --kubelet-root=/host/kubelet
          env:
            - name: GREEN_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: http, containerPort: 9741}
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 80Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            privileged: true
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            # Not all of /sys: the firmware's variables, BPF and debugfs are mounted below it, and would stay writable.
            - {name: sys-class, mountPath: /host/sys/class, readOnly: true}
            - {name: sys-devices, mountPath: /host/sys/devices, readOnly: true}
            - {name: cgroup, mountPath: /host/cgroup}
            # The rest of the kubelet's folder holds its credentials and every pod's Secrets.
            - {name: cpu-manager, mountPath: /host/kubelet/cpu_manager_state, readOnly: true}
            - {name: device-plugins, mountPath: /host/kubelet/device-plugins, readOnly: true}
      volumes:
        - {name: sys-class, hostPath: {path: /sys/class, type: Directory}}
        - {name: sys-devices, hostPath: {path: /sys/devices, type: Directory}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        # Never FileOrCreate: a kubelet does not start if this file is empty.
        - {name: cpu-manager, hostPath: {path: "/var/lib/kubelet/cpu_manager_state", type: File}}
        # It is here whatever the kubelet's root. The checkpoint in it is replaced at each change, so it cannot be mounted alone.
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: DirectoryOrCreate}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: green-scheduler
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: green-scheduler}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: green-scheduler
        app.kubernetes.io/part-of: green-scheduler
    spec:
      serviceAccountName: green-scheduler
      schedulerName: default-scheduler
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: green-scheduler}
      containers:
        - name: scheduler
          args:
            - --namespace=green-system
            - --scheduler-name=green
            - --log-level=info
            - --webhook-listen=:9743
          ports:
            - {name: http, containerPort: 9740}
            - {name: webhook, containerPort: 9743}
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 256Mi
          image: green-scheduler:0.2.0
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: green-rescue
  namespace: "green-system"
  labels:
    app.kubernetes.io/name: green-rescue
    app.kubernetes.io/part-of: green-scheduler
spec:
  schedule: "*/2 * * * *"
  # The lease makes runs take turns. Under Forbid, one left Terminating on a dead node would stop all later ones.
  concurrencyPolicy: Allow
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 1
  jobTemplate:
    spec:
      # The next run is the retry, and runs that cannot start must not pile up.
      backoffLimit: 0
      activeDeadlineSeconds: 600
      # It looks ahead to the next run, and a minute more for that one to start.
      template:
        metadata:
          labels:
            app.kubernetes.io/name: green-release
            app.kubernetes.io/part-of: green-scheduler
        spec:
          serviceAccountName: green-scheduler
          restartPolicy: Never
          schedulerName: default-scheduler
          enableServiceLinks: false
          nodeSelector:
            kubernetes.io/os: linux
          priorityClassName: system-cluster-critical
          containers:
            - name: release
              command: [green-release]
              args:
                - --rescue
                - --lookahead=3m
                - --namespace=green-system
                - --scheduler-name=green
                - --log-level=info
              resources:
                limits:
                  memory: 1Gi
                requests:
                  cpu: 10m
                  memory: 64Mi
              image: green-scheduler:0.2.0
              imagePullPolicy: IfNotPresent
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                runAsNonRoot: true
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: green-scheduler
  labels:
    app.kubernetes.io/name: green-scheduler
    app.kubernetes.io/part-of: green-scheduler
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
      service: {name: green-scheduler, namespace: "green-system", path: /defer}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    namespaceSelector:
      matchLabels: {green-scheduler.io/defer: enabled}
      # Whatever their labels, our pods and the cluster's own never wait for us.
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["green-system", kube-system]}
  - name: kueue.green-scheduler.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    # No objectSelector: Kueue's webhook may yet add its default queue's label, and the API server calls
    # again only the webhooks that it has called before.
    reinvocationPolicy: IfNeeded
    clientConfig:
      service: {name: green-scheduler, namespace: "green-system", path: /kueue}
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
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["green-system", kube-system]}
