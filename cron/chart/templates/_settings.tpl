{{/* Fails on a setting that the program would refuse, and on a secret, which must not reach the ConfigMap. */}}
{{- define "reconciler.checkSettings" -}}
{{- $known := .Files.Get "settings.yaml" | fromYaml -}}
{{- $config := .Values.config -}}
{{- range $place, $settings := prepend ($config.pipelines | default list) (omit $config "pipelines") -}}
{{- range $name, $value := $settings -}}
{{- $path := eq $place 0 | ternary (printf "config.%s" $name) (printf "config.pipelines[%d].%s" (sub $place 1) $name) -}}
{{- $setting := get $known $name -}}
{{- if not $setting -}}
{{- fail (printf "%s is not a setting: docs/reference/configuration.md lists them" $path) -}}
{{- else if and $setting.process (gt $place 0) -}}
{{- fail (printf "%s applies to all pipelines: move it to config.%s" $path $name) -}}
{{- else if or $setting.secret (and $setting.url (regexMatch "@|password=" (toString $value))) -}}
{{- fail (printf "%s holds a secret, and config goes into a ConfigMap: set %s in a Secret instead, as docs/operations/deployment.md shows" $path $setting.variable) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- range $name, $text := .Values.files -}}
{{- if contains "PRIVATE KEY-----" $text -}}
{{- fail (printf "files.%s holds a private key, and files go into a ConfigMap: put it in the Secret that secrets.sinkFiles names" $name) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* Takes the root and a component. Gives its number of replicas, with "auto" worked out from the pipelines' feeds. */}}
{{- define "reconciler.replicas" -}}
{{- $config := (first .).Values.config -}}
{{- $component := last . -}}
{{- $replicas := (get (first .).Values $component).replicas -}}
{{- if eq (toString $replicas) "auto" -}}
{{- $replicas = 0 -}}
{{- range $config.pipelines | default (list dict) -}}
{{- $pipeline := merge (deepCopy .) (omit $config "pipelines") -}}
{{- $isPush := and (eq ($pipeline.feed | default "push") "push") (not $pipeline.feedQuery) (not $pipeline.feedQueueUrl) -}}
{{- if and (eq $component "relay") $isPush }}{{ $replicas = 2 }}{{ end -}}
{{- if and (eq $component "record") (eq (toString $pipeline.feed) "sink") $pipeline.amqpExchange }}{{ $replicas = 1 }}{{ end -}}
{{- end -}}
{{- end -}}
{{ int64 $replicas }}
{{- end }}
