{{- $own := .Values.monitor.ingress | default dict }}
{{- if $own.host }}
{{- $name := printf "%s-monitor" (include "reconciler.name" .) }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  labels: {{ include "reconciler.labels" (list . "monitor") }}
  annotations: {{ toJson ($own.annotations | default dict) }}
spec:
  {{- with $own.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $own.tlsSecret }}
  tls: [{ hosts: [{{ quote $own.host }}], secretName: {{ quote . }} }]
  {{- end }}
  rules:
    - host: {{ quote $own.host }}
      http:
        paths:
          - { path: /, pathType: Prefix, backend: { service: { name: {{ $name }}, port: { name: http } } } }
{{- end }}
