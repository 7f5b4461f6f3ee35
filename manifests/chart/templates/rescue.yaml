{{- if .Values.rescue.enabled }}
{{- $minutes := int .Values.rescue.everyMinutes -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "green.metadata" (list . "green-rescue") | nindent 2 }}
spec:
  schedule: "*/{{ $minutes }} * * * *"
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 1
  jobTemplate:
    spec:
      # The next run is the retry, and a run that hangs must not keep it out.
      backoffLimit: 0
      activeDeadlineSeconds: 600
      # It looks ahead to the next run, and a minute more for that one to start.
      template:
        {{- include "green.releasePod" (list . "--rescue" (printf "--lookahead=%dm" (add1 $minutes))) | nindent 8 }}
{{- end }}
