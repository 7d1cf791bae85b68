{{/* The labels of which the controller's node must have one, as JSON. None if the user has chosen its nodes. */}}
{{- define "kuryr.controllerRoles" -}}
{{- if omit (.Values.controller.nodeSelector | default dict) "kubernetes.io/os" "kubernetes.io/arch" -}}
[]
{{- else -}}
["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"]
{{- end }}
{{- end }}

{{/* How many controllers to run. `helm template` sees no nodes, and neither does an install before the first joins. */}}
{{- define "kuryr.controllerReplicas" -}}
{{- $roles := include "kuryr.controllerRoles" . | fromJsonArray }}
{{- $nodes := get (lookup "v1" "Node" "" "") "items" | default list }}
{{- $fitting := 0 }}
{{- range $nodes }}
  {{- $labels := .metadata.labels | default dict }}
  {{- $fits := empty $roles }}
  {{- range $roles }}
    {{- $fits = or $fits (hasKey $labels .) }}
  {{- end }}
  {{- range $key, $value := $.Values.controller.nodeSelector }}
    {{- $fits = and $fits (hasKey $labels $key) (eq (get $labels $key) $value) }}
  {{- end }}
  {{- if $fits }}
    {{- $fitting = add1 $fitting }}
  {{- end }}
{{- end }}
{{- if and $roles $nodes (not $fitting) }}
  {{- fail "this cluster has no control-plane node for the controller: label the nodes that you trust with the cloud's credentials, and name that label in controller.nodeSelector; see docs/install.md" }}
{{- end }}
{{- $chosen := .Values.controller.replicas }}
{{- kindIs "invalid" $chosen | ternary (min 2 $fitting | max 1) $chosen }}
{{- end }}
