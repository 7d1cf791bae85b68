# Generated from contrib/helm/templates/policies.yaml by contrib/manifests/generate.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kuryr-pool-pod-annotation
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A new pod needs no check: the annotation counts only with the pod's UID, which its author cannot know.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, pods/*]
      # A Binding's annotations are copied to its pod.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/binding, bindings]
  matchConditions:
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:kube-system:kuryr-controller'
  validations:
    - expression: >-
        object.metadata.?annotations[?'pool.kuryr.openstack.org/vifs'] ==
        (oldObject == null ? optional.none() : oldObject.metadata.?annotations[?'pool.kuryr.openstack.org/vifs'])
      reason: Forbidden
      message: only kuryr-controller may add, change or remove the annotation pool.kuryr.openstack.org/vifs
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kuryr-pool-inventory-status
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [pool.kuryr.openstack.org]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [portinventories, portinventories/status]
  matchConditions:
    - name: a-daemon
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:kuryr-cni'
  variables:
    - name: nodes
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
  validations:
    - expression: size(variables.nodes) > 0
      reason: Forbidden
      message: this token names no node; give the daemon one that is bound to its pod or its Node
    - expression: request.?subResource.orValue('') == 'status' && request.name in variables.nodes
      reason: Forbidden
      message: a daemon may write only the status of its own node's PortInventory
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kuryr-pool-pod-annotation
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
spec:
  policyName: kuryr-pool-pod-annotation
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kuryr-pool-inventory-status
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
spec:
  policyName: kuryr-pool-inventory-status
  validationActions: [Deny]
