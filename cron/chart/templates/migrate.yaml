# No Helm hook: one before the install lacks the ConfigMap, and one after it waits for pods that wait for the schema.
# A Job cannot be edited, so each revision has its own.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "reconciler.name" . }}-migrate-{{ .Release.Revision }}
  labels: {{ include "reconciler.labels" (list . "") }}
  annotations:
    argocd.argoproj.io/hook: Sync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
spec:
  # A migration is all or nothing, and no schedule would start it again.
  backoffLimit: 3
  activeDeadlineSeconds: {{ int64 .Values.migrate.activeDeadlineSeconds }}
  template: {{- include "reconciler.pod" (list . "migrate") | nindent 4 }}
