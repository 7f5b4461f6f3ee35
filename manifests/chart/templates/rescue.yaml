{{- if .Values.rescue.enabled -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "green.metadata" (list . "green-rescue") | nindent 2 }}
spec:
  schedule: {{ quote .Values.rescue.schedule }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 1
  jobTemplate:
    spec:
      # The next run is the retry, and a run that hangs must not keep it out.
      backoffLimit: 0
      activeDeadlineSeconds: 600
      template:
        {{- include "green.releasePod" (list . "--rescue") | nindent 8 }}
{{- end }}
