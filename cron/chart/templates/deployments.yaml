{{- range $component := list "relay" "record" "watch" "monitor" }}
{{- $name := printf "%s-%s" (include "reconciler.name" $) $component }}
{{- $labels := include "reconciler.labels" (list $ $component) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: {{ $name }}, labels: {{ $labels }} }
spec:
  replicas: {{ include "reconciler.replicas" (list $ $component) }}
  {{- if eq $component "relay" }}
  # The old pods serve until new ones are ready, which after an upgrade is when the migration has run.
  strategy: { rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } }
  {{- end }}
  selector: { matchLabels: {{ $labels }} }
  template: {{- include "reconciler.pod" (list $ $component) | nindent 4 }}
{{- with (get (include "reconciler.components" $ | fromYaml) $component).port }}
---
apiVersion: v1
kind: Service
metadata: { name: {{ $name }}, labels: {{ $labels }} }
spec:
  selector: {{ $labels }}
  ports: [{ name: http, port: {{ . }}, targetPort: http }]
{{- end }}
{{- if eq $component "relay" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: {{ $name }}, labels: {{ $labels }} }
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: { matchLabels: {{ $labels }} }
{{- end }}
{{- end }}
