{{- $config := .Values.config -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kuryr-cni-ds
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ .Values.daemon.maxUnavailable }}}
  selector:
    matchLabels: {app: kuryr-cni}
  template:
    metadata:
      labels:
        app: kuryr-cni
        app.kubernetes.io/component: daemon
        {{- include "kuryr.labels" . | nindent 8 }}
      annotations:
        {{- /* New pool sizes are no reason to restart every node's daemon. */}}
        {{- $rest := dig "vif_pool" "ports_pool_update_frequency" "" $config }}
        checksum/config: {{ list (omit $config "vif_pool") $rest | toJson | sha256sum }}
    spec:
      serviceAccountName: kuryr-cni
      priorityClassName: system-node-critical
      {{- include "kuryr.pod" (list . .Values.daemon) | nindent 6 }}
      containers:
        - name: kuryr-cni
          command: [kuryr-daemon]
          {{- include "kuryr.container" (list . .Values.daemon $config.cni_health_server.port $config.prometheus_exporter.cni_exporter_port) | nindent 10 }}
          env:
            - name: KUBERNETES_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext:
            # Kubernetes allows a Bidirectional mount to privileged containers only.
            privileged: true
            runAsUser: 0
            runAsGroup: 0
          volumeMounts:
            - {name: config, mountPath: /etc/kuryr, readOnly: true}
            # The parked ports' namespaces are mounted here, and must outlive the container.
            - {name: run, mountPath: /run/kuryr, mountPropagation: Bidirectional}
            - {name: netns, mountPath: /run/netns, mountPropagation: HostToContainer}
            {{- /* Not recursively: the daemon writes its files for the network managers to /host/run, a mount of its own. */}}
            - {name: host, mountPath: /host, mountPropagation: HostToContainer, readOnly: true}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
            - {name: cni-bin, mountPath: {{ quote $config.cni_daemon.cni_bin_dir }}}
            - {name: cni-conf, mountPath: {{ quote $config.cni_daemon.cni_conf_dir }}}
            {{- if .Values.directCall.secret }}
            - {name: direct-call, mountPath: /etc/kuryr-direct, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.directCall.secret }}
        - name: direct-call
          projected:
            sources:
              - secret:
                  name: {{ quote . }}
                  items: [{key: ca.crt, path: ca.crt}]
              - serviceAccountToken: {audience: pool.kuryr.openstack.org, path: token}
        {{- end }}
        - name: config
          configMap: {name: kuryr-config}
        - name: run
          hostPath: {path: /run/kuryr, type: DirectoryOrCreate}
        - name: netns
          hostPath: {path: /run/netns, type: DirectoryOrCreate}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: xtables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
        - name: cni-bin
          hostPath: {path: {{ quote $config.cni_daemon.cni_bin_dir }}, type: DirectoryOrCreate}
        - name: cni-conf
          hostPath: {path: {{ quote $config.cni_daemon.cni_conf_dir }}, type: DirectoryOrCreate}
