{{- define "kuryr.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* A service account, bound to the ClusterRole and the Role of its name. Takes (list $ NAME). */}}
{{- define "kuryr.account" -}}
{{- $ := first . }}
{{- $name := last . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "kuryr.labels" $ | nindent 4 }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "kuryr.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}

{{/* What the controller's and the daemon's pods share. Takes (list $ VALUES_OF_THAT_PART). */}}
{{- define "kuryr.pod" -}}
{{- $ := first . }}
{{- $part := last . -}}
# Neither the pod network nor cluster DNS works until these pods do.
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
{{- with $.Values.image.pullSecret }}
imagePullSecrets:
  - name: {{ quote . }}
{{- end }}
nodeSelector:
  {{- toYaml $part.nodeSelector | nindent 2 }}
tolerations:
  {{- toYaml $part.tolerations | nindent 2 }}
{{- end }}

{{/* What their containers share. Takes (list $ VALUES_OF_THAT_PART HEALTH_PORT METRICS_PORT). */}}
{{- define "kuryr.container" -}}
{{- $ := first . }}
{{- $repository := required "set image.repository to where you pushed the image; see docs/install.md" $.Values.image.repository -}}
image: {{ printf "%s:%s" $repository (default $.Chart.AppVersion $.Values.image.tag) | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
args: [--config-file, /etc/kuryr/kuryr.conf]
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml (index . 1).resources | nindent 2 }}
ports:
  - {name: health, containerPort: {{ index . 2 | int | default nil | required "the probes need the health ports: do not set them to 0" }}}
  {{- with index . 3 | int }}
  - {name: metrics, containerPort: {{ . }}}
  {{- end }}
startupProbe:
  httpGet: {path: /alive, port: health}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 300
readinessProbe:
  httpGet: {path: /ready, port: health}
  periodSeconds: 3
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /alive, port: health}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}
