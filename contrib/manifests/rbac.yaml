# Generated from contrib/helm/templates/rbac.yaml by contrib/manifests/generate.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kuryr-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kuryr-cni
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuryr-controller
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces]
    verbs: [get, list, watch]
  # To annotate pods with no right to their spec. The policy kuryr-pool-pod-status narrows this to two annotations.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [portinventories, addresssets, peersets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [porthistories]
    verbs: [get, list, create, update, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [networkprofiles]
    verbs: [list, watch]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [networkprofiles/status]
    verbs: [patch]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [portclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [portclaims/status]
    verbs: [patch]
  # To tell when a claim that is kept for a time has outlived its StatefulSet.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  # For kuryr-pool reach.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [controllerrequests, controllerqueries]
    verbs: [get, list, watch, delete]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [controllerrequests/status, controllerqueries/status]
    verbs: [patch]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [podquestions]
    verbs: [list, watch, delete]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [podanswers]
    verbs: [list, watch, create, delete]
  # To keep a team's subnet out of them, and for pods that reach Services through the gateway ports.
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
  # Extra interfaces.
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [get, list, watch]
  # To warn when one of our policies is missing.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [kuryr-pool-pod-annotation, kuryr-pool-pod-status, kuryr-pool-inventory-status, kuryr-pool-net-admin, kuryr-pool-pod-question]
    verbs: [get]
  # To tell which node makes a direct call.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # To take over from Kuryr.
  - apiGroups: [openstack.org]
    resources: [kuryrports, kuryrnetworks, kuryrnets]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuryr-cni
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # Only for daemons of an earlier release, which run with these rights during an upgrade.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [portinventories, addresssets, peersets]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  # To see which ask for audit mode.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # The policy kuryr-pool-inventory-status narrows this to the daemon's own node.
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [portinventories/status]
    verbs: [patch]
---
# Whoever may edit a namespace's pods may make and delete its claims, but not write their status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuryr-pool-claim-editor
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [portclaims]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuryr-pool-claim-viewer
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [portclaims]
    verbs: [get, list, watch]
---
# For the kuryr-pool commands that change nothing. Bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuryr-pool-viewer
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
rules:
  # No PortInventories: they hold the keys that sign pods' annotations.
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [controllerqueries]
    verbs: [create, get, delete]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [addresssets, networkprofiles, portclaims]
    verbs: [get, list]
---
# For every kuryr-pool command, purge included. Bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuryr-pool-operator
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
rules:
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [controllerrequests, controllerqueries]
    verbs: [create, get, delete]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [portinventories, addresssets, peersets, networkprofiles, portclaims]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kuryr-controller
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kuryr-controller}
subjects:
  - {kind: ServiceAccount, name: kuryr-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kuryr-cni
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kuryr-cni}
subjects:
  - {kind: ServiceAccount, name: kuryr-cni, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kuryr-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kuryr-controller]
    verbs: [get, list, watch, update]
---
# The kubelets' heartbeats show that the nodes follow this cluster, and not another from whose etcd it was copied.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kuryr-controller-heartbeats
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kuryr-cni
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
rules:
  # To find the leader for a direct call.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kuryr-controller]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kuryr-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kuryr-controller}
subjects:
  - {kind: ServiceAccount, name: kuryr-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kuryr-controller-heartbeats
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kuryr-controller-heartbeats}
subjects:
  - {kind: ServiceAccount, name: kuryr-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kuryr-cni
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kuryr-cni}
subjects:
  - {kind: ServiceAccount, name: kuryr-cni, namespace: kube-system}
