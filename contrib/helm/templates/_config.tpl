{{/* kuryr.conf: the user's config, plus the options that the chart's own layout fixes. */}}
{{- define "kuryr.conf" -}}
{{- $config := deepCopy .Values.config }}
{{- $fixed := dict
      "neutron" (dict "cloud" .Values.cloud.name "clouds_file" "/etc/openstack/clouds.yaml")
      "kubernetes" (dict "lease_namespace" .Release.Namespace)
      "cni_daemon" (dict "host_root" "/host" "run_dir" "/run/kuryr") }}
{{- if .Values.directCall.secret }}
  {{- $_ := set $fixed "direct_call" (dict "enabled" true
        "cert_file" "/etc/kuryr-direct/tls.crt" "key_file" "/etc/kuryr-direct/tls.key"
        "ca_file" "/etc/kuryr-direct/ca.crt" "token_file" "/etc/kuryr-direct/token") }}
{{- end }}
{{- range $section, $options := $config }}
  {{- range $name, $_ := $options }}
    {{- if regexMatch "(password|secret|token)$" $name }}
      {{- fail (printf "config.%s.%s would stand in a ConfigMap that every node reads: put credentials in the Secret named by cloud.secret" $section $name) }}
    {{- else if hasKey (get $fixed $section | default dict) $name }}
      {{- fail (printf "config.%s.%s is set by the chart: remove it" $section $name) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if not (dig "neutron_defaults" "project" "" $config) }}
  {{- fail "set config.neutron_defaults: project, pod_subnets and pod_security_groups; kuryr-pool prepare prints them" }}
{{- end }}
{{- range $section, $options := merge $config $fixed }}
[{{ $section }}]
  {{- range $name, $value := $options }}
    {{- with include "kuryr.value" $value }}
{{ $name }} = {{ replace "$" "$$" . }}
    {{- end }}
  {{- end }}
{{ end }}
{{- end }}

{{/* A value as oslo.config writes it. */}}
{{- define "kuryr.value" -}}
{{- if kindIs "string" . }}
  {{- . }}
{{- else if kindIs "slice" . }}
  {{- join "," . }}
{{- else if kindIs "map" . }}
  {{- $pairs := list }}
  {{- range $key, $item := . }}
    {{- $pairs = printf "%s:%s" $key $item | append $pairs }}
  {{- end }}
  {{- join "," $pairs }}
{{- else if not (kindIs "invalid" .) }}
  {{- toJson . }}
{{- end }}
{{- end }}
