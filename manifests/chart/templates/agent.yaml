{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "green.metadata" (list . "green-agent") | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: green-agent}
  updateStrategy:
    # Pins outlast the agent, and a node without one is still scheduled.
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "green.labels" "green-agent" | nindent 8 }}
      {{- with $agent.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: green-agent
      # To see how long a pinned pod waits for its CPUs, and whose processes use a GPU.
      hostPID: true
      {{- include "green.placement" (list . $agent) | nindent 6 }}
      containers:
        - name: agent
          {{- include "green.image" (list . "green-agent") | nindent 10 }}
          args:
            {{- include "green.flags" . | nindent 12 }}
            - --sys-root=/host/sys
            - --cgroup-root=/host/cgroup
            - --kubelet-root=/host/kubelet
          env:
            - name: GREEN_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- with $agent.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9741}
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if $agent.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
          {{- include "green.probes" . | nindent 10 }}
          volumeMounts:
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            {{- if $agent.pinning }}
            - {name: cgroup, mountPath: /host/cgroup}
            {{- else }}
            - {name: cgroup, mountPath: /host/cgroup, readOnly: true, recursiveReadOnly: IfPossible}
            {{- end }}
            # Without the propagation, the agent would keep other pods' volumes mounted after they end.
            - {name: kubelet, mountPath: /host/kubelet, readOnly: true, mountPropagation: HostToContainer}
            {{- with $agent.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: kubelet, hostPath: {path: {{ quote $agent.kubeletRoot }}, type: Directory}}
        {{- with $agent.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "green.metadata" (list . "green-agent") | nindent 2 }}
spec:
  # Only for Prometheus to find the agents by.
  clusterIP: None
  selector: {app.kubernetes.io/name: green-agent}
  ports:
    - {name: http, port: 9741, targetPort: http}
{{- end }}
