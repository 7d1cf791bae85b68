# Generated from contrib/helm/templates/daemon.yaml by contrib/manifests/generate.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kuryr-cni-ds
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels: {app: kuryr-cni}
  template:
    metadata:
      labels:
        app: kuryr-cni
        app.kubernetes.io/component: daemon
        app.kubernetes.io/name: kuryr-pool
        app.kubernetes.io/instance: kuryr-pool
      annotations:
        checksum/config: b504a9a5db414a1578b87907ae631157eee4d2dfde0b4b15bff292a427e601a8
    spec:
      serviceAccountName: kuryr-cni
      priorityClassName: system-node-critical
      # Neither the pod network nor cluster DNS works until these pods do.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: kuryr-cni
          command: [kuryr-daemon]
          image: "registry.example.com/kuryr-pool:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [--config-file, /etc/kuryr/kuryr.conf]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 100m
              memory: 90Mi
          ports:
            - {name: health, containerPort: 8090}
            - {name: metrics, containerPort: 9655}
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
            - {name: host, mountPath: /host, mountPropagation: HostToContainer, readOnly: true}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
            - {name: cni-bin, mountPath: "/opt/cni/bin"}
            - {name: cni-conf, mountPath: "/etc/cni/net.d"}
      volumes:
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
          hostPath: {path: "/opt/cni/bin", type: DirectoryOrCreate}
        - name: cni-conf
          hostPath: {path: "/etc/cni/net.d", type: DirectoryOrCreate}
