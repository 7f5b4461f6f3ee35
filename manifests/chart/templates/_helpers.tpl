{{/* By this name the scheduler knows its Service and its webhook. All other names are fixed. */}}
{{- define "green.service" -}}
{{ .Values.schedulerName }}-scheduler
{{- end }}

{{- define "green.labels" -}}
app.kubernetes.io/name: {{ . }}
app.kubernetes.io/part-of: green-scheduler
{{- end }}

{{/* Takes the root and a name. */}}
{{- define "green.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (index . 0).Release.Namespace | quote }}
labels:
  {{- include "green.labels" (index . 1) | nindent 2 }}
{{- end }}

{{- define "green.clusterMetadata" -}}
name: {{ . }}
labels:
  {{- include "green.labels" . | nindent 2 }}
{{- end }}

{{/* Takes the root and the image's name. */}}
{{- define "green.image" -}}
{{- $root := index . 0 }}
{{- $image := $root.Values.image -}}
image: {{ with $image.registry }}{{ . }}/{{ end }}{{ index . 1 }}:{{ $image.tag | default $root.Chart.AppVersion }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{- define "green.flags" -}}
- --scheduler-name={{ .Values.schedulerName }}
- --log-level={{ .Values.logLevel }}
{{- end }}

{{/* Takes the root and the values of `scheduler` or `agent`. None of our pods may depend on us. */}}
{{- define "green.placement" -}}
schedulerName: default-scheduler
enableServiceLinks: false
{{- range $key, $value := pick (index . 1) "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- with (index . 0).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What all containers of the scheduler's image share. It meets the `restricted` Pod Security Standard. */}}
{{- define "green.schedulerContainer" -}}
{{ include "green.image" (list . "green-scheduler") }}
{{- with .Values.scheduler.env }}
env:
  {{- toYaml . | nindent 2 }}
{{- end }}
resources:
  {{- toYaml .Values.scheduler.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "green.probes" -}}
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
{{- end }}

{{/* Takes the root and the flags of green-release. */}}
{{- define "green.releasePod" -}}
{{- $root := index . 0 -}}
metadata:
  labels:
    {{- include "green.labels" "green-release" | nindent 4 }}
  {{- with $root.Values.scheduler.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: green-scheduler
  restartPolicy: Never
  {{- include "green.placement" (list $root $root.Values.scheduler) | nindent 2 }}
  containers:
    - name: release
      command: [green-release]
      args:
        {{- rest . | toYaml | nindent 8 }}
        - --namespace={{ $root.Release.Namespace }}
        {{- include "green.flags" $root | nindent 8 }}
      {{- include "green.schedulerContainer" $root | nindent 6 }}
{{- end }}
