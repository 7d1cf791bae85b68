{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kuryr-pool
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kuryr.labels" . | fromYaml | merge (deepCopy .Values.podMonitor.labels) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "kuryr.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
