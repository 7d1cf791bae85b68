{{- $config := .Values.config -}}
{{- $roles := include "kuryr.controllerRoles" . | fromJsonArray -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kuryr-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
spec:
  # Each needs a node of its own: one that stays Pending would hold up every rollout.
  replicas: {{ include "kuryr.controllerReplicas" . }}
  strategy:
    # A surge would need a spare node, since a replica holds ports of its host.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {name: kuryr-controller}
  template:
    metadata:
      labels:
        name: kuryr-controller
        app.kubernetes.io/component: controller
        {{- include "kuryr.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "kuryr.conf" . | sha256sum }}
    spec:
      serviceAccountName: kuryr-controller
      priorityClassName: system-cluster-critical
      {{- include "kuryr.pod" (list . .Values.controller) | nindent 6 }}
      {{- with $roles }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range . }}
              - matchExpressions: [{key: {{ . }}, operator: Exists}]
              {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          command: [kuryr-k8s-controller]
          {{- include "kuryr.container" (list . .Values.controller $config.health_server.port $config.prometheus_exporter.controller_exporter_port) | nindent 10 }}
          {{- if .Values.directCall.secret }}
          env:
            - name: OS_DIRECT_CALL__ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/kuryr, readOnly: true}
            - {name: cloud, mountPath: /etc/openstack, readOnly: true}
            - {name: run, mountPath: /run/kuryr}
            {{- if .Values.directCall.secret }}
            - {name: direct-call, mountPath: /etc/kuryr-direct, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.directCall.secret }}
        - name: direct-call
          secret: {secretName: {{ quote . }}}
        {{- end }}
        - name: config
          configMap: {name: kuryr-config}
        - name: cloud
          secret: {secretName: {{ quote .Values.cloud.secret }}}
        - name: run
          emptyDir: {medium: Memory}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kuryr-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {name: kuryr-controller}
