apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kuryr-pool-pod-annotation
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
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
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:kuryr-controller'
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
  name: kuryr-pool-pod-status
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:kuryr-controller'
  variables:
    - name: ours
      expression: >-
        ['pool.kuryr.openstack.org/vifs', 'pool.kuryr.openstack.org/floating-ip-address',
        'k8s.v1.cni.cncf.io/network-status']
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
  validations:
    # Labels and the status's addresses steer Services, and the API server lets both through pods/status.
    - expression: >-
        object.status == oldObject.status &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.before.all(key, key in variables.ours || key in variables.after) &&
        variables.after.all(key, key in variables.ours || variables.before[?key] == variables.after[?key])
      reason: Forbidden
      message: kuryr-controller may change only its own annotations of a pod
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kuryr-pool-inventory-status
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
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
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:kuryr-cni'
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
kind: ValidatingAdmissionPolicy
metadata:
  name: kuryr-pool-pod-question
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [pool.kuryr.openstack.org]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [podquestions]
  variables:
    - name: user
      expression: "'%x'.format([request.userInfo.username])"
  validations:
    - expression: >-
        authorizer.group('').resource('pods').namespace(object.spec.namespace).name(object.spec.pod)
        .check('get').allowed()
      reason: Forbidden
      message: you may not get that pod
    # One name for each user, so that nobody can fill etcd, or the line in which others wait.
    - expression: >-
        object.metadata.name == (size(variables.user) > 240 ? variables.user.substring(0, 240) : variables.user)
      message: a question's name must be the first 120 bytes of your user name, in hexadecimal
    # A finalizer would keep the controller from deleting it.
    - expression: >-
        !has(object.metadata.finalizers) && !has(object.metadata.ownerReferences) &&
        !has(object.metadata.labels) && !has(object.metadata.annotations)
      message: a question has no finalizers, owners, labels or annotations
{{- $policies := list "kuryr-pool-pod-annotation" "kuryr-pool-pod-status" "kuryr-pool-inventory-status" "kuryr-pool-pod-question" }}
{{- if .Values.confineNetAdmin }}
{{- $policies = append $policies "kuryr-pool-net-admin" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kuryr-pool-net-admin
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: pod-security.kubernetes.io/enforce, operator: NotIn, values: [privileged]}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/ephemeralcontainers]
  matchConditions:
    - name: has-a-port-and-the-nodes-user-namespace
      expression: "!object.spec.?hostNetwork.orValue(false) && object.spec.?hostUsers.orValue(true)"
    # A static pod's author is root on its node.
    - name: not-a-kubelet
      expression: "!('system:nodes' in request.userInfo.?groups.orValue([]))"
  variables:
    - name: containers
      expression: >-
        request.operation == 'CREATE'
        ? object.spec.containers + object.spec.?initContainers.orValue([])
        : object.spec.?ephemeralContainers.orValue([]).filter(container,
        !(container in oldObject.spec.?ephemeralContainers.orValue([])))
  validations:
    # Runtimes take a capability in any letter case, and some with its prefix.
    - expression: >-
        variables.containers.all(container,
        container.?securityContext.?privileged.orValue(false) ||
        !container.?securityContext.?capabilities.?add.orValue([]).exists(name,
        name.matches('(?i)^(CAP_)?(NET_ADMIN|ALL)$')))
      reason: Forbidden
      message: >-
        NET_ADMIN would let this pod use other pods' ports; set hostUsers to false, or trust its namespace with the
        label pod-security.kubernetes.io/enforce=privileged
{{- end }}
{{- range $policies }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels:
    {{- include "kuryr.labels" $ | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
---
# It is here and not in rbac.yaml, so that no cluster has it without the policy kuryr-pool-pod-question.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuryr-pool-self-service
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
rules:
  # An answer's name is a secret that only its question holds: never allow to get a question, or to list either.
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [podquestions]
    verbs: [create]
  - apiGroups: [pool.kuryr.openstack.org]
    resources: [podanswers]
    verbs: [get]
{{- if .Values.selfService }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kuryr-pool-self-service
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kuryr-pool-self-service}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
