{{- include "reconciler.checkSettings" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "reconciler.name" . }}
  labels: {{ include "reconciler.labels" (list . "") }}
# JSON is YAML too, and spells a million in digits.
data: {{ merge (dict "config.yaml" (toPrettyJson .Values.config)) .Values.files | toJson }}
