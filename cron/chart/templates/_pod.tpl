{{/*
What each component runs, and with which rights. Only the migration may change the schema, and only the drill may write
to the bucket. record needs the store's keys to list a pattern's buckets, and prune to keep the rows of live objects.
*/}}
{{- define "reconciler.components" -}}
migrate: { args: [migrate], role: migrator }
reconcile: { args: [reconcile, --time-limit, {{ quote .Values.reconcile.timeLimit }}], account: "", secrets: [store, sink] }
relay: { args: [relay], port: 8080, account: -relay, secrets: [sink], token: RELAY_TOKEN }
record: { args: {{ prepend .Values.record.args "record" | toJson }}, account: "", secrets: [store, sink] }
watch: { args: [watch], port: 9465, account: "", secrets: [store, sink] }
monitor: { args: [monitor], port: 9464, role: monitor, token: RECONCILER_MONITOR_TOKEN }
prune: { args: [prune], account: "", secrets: [store] }
drill: { args: [drill], account: -drill, secrets: [drill] }
manual: { args: [--help], account: "", secrets: [store, sink] }
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "reconciler.pod" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $values := $root.Values -}}
{{- $own := get (include "reconciler.components" $root | fromYaml) $component -}}
{{- $isJob := not (hasKey (get $values $component) "replicas") -}}
{{- $isRelay := eq $component "relay" -}}
{{- $tlsSecret := and $isRelay $values.relay.tlsSecret -}}
{{- $sinkFiles := and (has "sink" ($own.secrets | default list)) $values.secrets.sinkFiles -}}
{{- $image := $values.image -}}
{{- $podSecurity := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- $security := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
{{- $health := dict "path" "/healthz" "port" "http" "scheme" (empty $tlsSecret | ternary "HTTP" "HTTPS") | toJson -}}
metadata:
  labels: {{ merge (include "reconciler.labels" . | fromJson) ($values.pod.labels | default dict) | toJson }}
  annotations:
    # A process reads its settings once, so a change must restart it.
    checksum/config: {{ list $values.config $values.files | toJson | sha256sum | quote }}
    {{- with $values.pod.annotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- if hasKey $own "account" }}
  serviceAccountName: {{ include "reconciler.name" $root }}{{ $own.account }}
  {{- end }}
  {{- if $isJob }}
  restartPolicy: Never
  {{- end }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: 60
  securityContext: {{ mergeOverwrite $podSecurity ($values.pod.securityContext | default dict) | toJson }}
  {{- range $field, $value := pick $values.pod "nodeSelector" "tolerations" "affinity" "priorityClassName" | merge (dict "imagePullSecrets" $values.image.pullSecrets) }}
  {{- if $value }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  {{- if $isRelay }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector: { matchLabels: {{ include "reconciler.labels" . }} }
  {{- end }}
  containers:
    - name: main
      {{- if $image.digest }}
      image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
      {{- else }}
      image: {{ printf "%s:%s" $image.repository ($image.tag | default $root.Chart.AppVersion) | quote }}
      {{- end }}
      {{- with $image.pullPolicy }}
      imagePullPolicy: {{ . }}
      {{- end }}
      args: {{ concat $own.args (empty $own.port | ternary list (list "--listen" (printf "0.0.0.0:%v" $own.port))) | toJson }}
      env:
        - { name: RECONCILER_CONFIG, value: /etc/bucket-reconciler/config.yaml }
        {{- if ne $component "migrate" }}
        - { name: RECONCILER_MIGRATE, value: "false" }
        {{- end }}
        - name: DATABASE_URL
          valueFrom: { secretKeyRef: { name: {{ quote $values.secrets.database }}, key: {{ $own.role | default "writer" }} } }
        {{- with $own.token }}
        - name: {{ . }}
          valueFrom: { secretKeyRef: { name: {{ quote $values.secrets.tokens }}, key: {{ $component }} } }
        {{- end }}
        {{- if $tlsSecret }}
        - { name: RECONCILER_RELAY_CERT_FILE, value: /etc/relay-tls/tls.crt }
        - { name: RECONCILER_RELAY_KEY_FILE, value: /etc/relay-tls/tls.key }
        {{- end }}
        {{- range $values.pod.env }}
        - {{ toJson . }}
        {{- end }}
      {{- with $own.secrets }}
      envFrom:
        {{- range . }}
        - secretRef: { name: {{ get $values.secrets . | quote }} }
        {{- end }}
      {{- end }}
      {{- with $own.port }}
      ports: [{ name: http, containerPort: {{ . }} }]
      {{- if $isRelay }}
      startupProbe: { httpGet: {{ $health }}, periodSeconds: 2, failureThreshold: 30 }
      readinessProbe: { httpGet: {{ $health }}, periodSeconds: 5, timeoutSeconds: 3 }
      livenessProbe: { httpGet: {{ $health }}, timeoutSeconds: 5 }
      # The Service needs a moment to stop sending here. Then SIGTERM lets the requests in flight finish.
      lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
      {{- else }}
      readinessProbe: { httpGet: {{ $health }}, timeoutSeconds: 3 }
      livenessProbe: { httpGet: {{ $health }}, initialDelaySeconds: 30, timeoutSeconds: 5 }
      {{- end }}
      {{- end }}
      resources: {{ (get $values $component).resources | toJson }}
      securityContext: {{ mergeOverwrite $security ($values.pod.containerSecurityContext | default dict) | toJson }}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - { name: config, mountPath: /etc/bucket-reconciler, readOnly: true }
        {{- if $tlsSecret }}
        - { name: tls, mountPath: /etc/relay-tls, readOnly: true }
        {{- end }}
        {{- if $sinkFiles }}
        - { name: sink-files, mountPath: /etc/sink, readOnly: true }
        {{- end }}
        {{- range $values.pod.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - { name: config, configMap: { name: {{ include "reconciler.name" $root }} } }
    {{- with $tlsSecret }}
    - { name: tls, secret: { secretName: {{ quote . }} } }
    {{- end }}
    {{- with $sinkFiles }}
    - { name: sink-files, secret: { secretName: {{ quote . }} } }
    {{- end }}
    {{- range $values.pod.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
