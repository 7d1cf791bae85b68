# Generated from contrib/helm/templates/controller.yaml by contrib/manifests/generate.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kuryr-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {name: kuryr-controller}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kuryr-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
spec:
  # Each needs a node of its own: one that stays Pending would hold up every rollout.
  replicas: 1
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
        app.kubernetes.io/name: kuryr-pool
        app.kubernetes.io/instance: kuryr-pool
      annotations:
        checksum/config: 04aabb40778625b393b868df9b05ef3476733aa15bfaae8603f3029003d9d380
    spec:
      serviceAccountName: kuryr-controller
      priorityClassName: system-cluster-critical
      # Neither the pod network nor cluster DNS works until these pods do.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - effect: NoSchedule
          key: node.kubernetes.io/not-ready
          operator: Exists
        - key: node.kubernetes.io/network-unavailable
          operator: Exists
        - key: node.cloudprovider.kubernetes.io/uninitialized
          operator: Exists
        - key: node-role.kubernetes.io/control-plane
          operator: Exists
        - key: node-role.kubernetes.io/master
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
              - matchExpressions: [{key: node-role.kubernetes.io/master, operator: Exists}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          command: [kuryr-k8s-controller]
          image: "registry.example.com/kuryr-pool:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [--config-file, /etc/kuryr/kuryr.conf]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 100m
              memory: 150Mi
          ports:
            - {name: health, containerPort: 8082}
            - {name: metrics, containerPort: 9654}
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
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/kuryr, readOnly: true}
            - {name: cloud, mountPath: /etc/openstack, readOnly: true}
            - {name: run, mountPath: /run/kuryr}
      volumes:
        - name: config
          configMap: {name: kuryr-config}
        - name: cloud
          secret: {secretName: "kuryr-cloud"}
        - name: run
          emptyDir: {medium: Memory}
