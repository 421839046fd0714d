{{- range $component := list "reconcile" "prune" "drill" "manual" }}
{{- $own := get $.Values $component }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "reconciler.name" $ }}{{ if ne $component "reconcile" }}-{{ $component }}{{ end }}
  labels: {{ include "reconciler.labels" (list $ "") }}
spec:
  {{- if eq $component "manual" }}
  schedule: "@yearly"
  suspend: true
  successfulJobsHistoryLimit: 10
  failedJobsHistoryLimit: 10
  {{- else }}
  schedule: {{ quote $own.schedule }}
  suspend: {{ $own.suspend }}
  concurrencyPolicy: Forbid
  {{- if eq $component "reconcile" }}
  # A turn that a long run took up starts as soon as that run ends.
  startingDeadlineSeconds: 300
  failedJobsHistoryLimit: 5
  {{- else }}
  startingDeadlineSeconds: 3600
  {{- end }}
  {{- end }}
  jobTemplate:
    metadata: { labels: {{ include "reconciler.labels" (list $ "") }} }
    spec:
      {{- if gt (int64 $own.parallelism) 1 }}
      parallelism: {{ int64 $own.parallelism }}
      completions: {{ int64 $own.parallelism }}
      # With backoffLimit, one dead pod would end the others, which are to take over its ranges.
      completionMode: Indexed
      backoffLimitPerIndex: 0
      {{- else }}
      # A failure stays in sight. The next run is the retry.
      backoffLimit: 0
      {{- end }}
      activeDeadlineSeconds: {{ int64 $own.activeDeadlineSeconds }}
      template: {{- include "reconciler.pod" (list $ $component) | nindent 8 }}
{{- end }}
