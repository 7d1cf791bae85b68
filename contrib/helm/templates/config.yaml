apiVersion: v1
kind: ConfigMap
metadata:
  name: kuryr-config
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
data:
  kuryr.conf: |
    {{- include "kuryr.conf" . | trim | nindent 4 | replace "\n    \n" "\n\n" }}
