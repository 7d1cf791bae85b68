{{- /* Templates rather than crds/, which Helm never upgrades. */ -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: portinventories.pool.kuryr.openstack.org
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
  annotations:
    # A reinstalled controller finds its pools here.
    helm.sh/resource-policy: keep
spec:
  group: pool.kuryr.openstack.org
  scope: Cluster
  names:
    kind: PortInventory
    plural: portinventories
    singular: portinventory
    categories: [kuryr]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: The Neutron ports of the node of the same name.
          type: object
          properties:
            {{- .Files.Get "schemas/inventory.yaml" | trim | nindent 12 }}
      additionalPrinterColumns:
        - {name: Pools, type: integer, jsonPath: .spec.summary.pools}
        - {name: Ports, type: integer, jsonPath: .spec.summary.ports}
        - {name: Recycling, type: integer, jsonPath: .spec.summary.recycling}
        - {name: Gateway, type: string, jsonPath: ".spec.gateway.addresses[0].ip"}
        - {name: Daemon, type: string, jsonPath: .status.release}
        - {name: Trouble, type: string, jsonPath: ".status.troubles[0].reason"}
        - {name: Trunk, type: string, jsonPath: .spec.trunk.id, priority: 1}
        - {name: Draining, type: boolean, jsonPath: .spec.draining, priority: 1}
        - {name: Broken, type: string, jsonPath: .status.broken, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addresssets.pool.kuryr.openstack.org
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
spec:
  group: pool.kuryr.openstack.org
  scope: Cluster
  names:
    kind: AddressSet
    plural: addresssets
    singular: addressset
    categories: [kuryr]
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The set "nodes" has the Nodes' own addresses, and "cloud" what a pod's port is known to reach.
          type: object
          properties:
            {{- .Files.Get "schemas/address-set.yaml" | trim | nindent 12 }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: peersets.pool.kuryr.openstack.org
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
spec:
  group: pool.kuryr.openstack.org
  scope: Cluster
  names:
    kind: PeerSet
    plural: peersets
    singular: peerset
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: Some of the addresses that NetworkPolicies' selectors stand for.
          type: object
          properties:
            {{- .Files.Get "schemas/peer-set.yaml" | trim | nindent 12 }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networkprofiles.pool.kuryr.openstack.org
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
  annotations:
    # Operators wrote these. Without them, a reinstalled controller would give every team the default.
    helm.sh/resource-policy: keep
spec:
  group: pool.kuryr.openstack.org
  scope: Cluster
  names:
    kind: NetworkProfile
    plural: networkprofiles
    singular: networkprofile
    categories: [kuryr]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: The project, subnets, security groups and pool sizes of a team's namespaces.
          type: object
          required: [spec]
          properties:
            {{- .Files.Get "schemas/network-profile.yaml" | trim | nindent 12 }}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.status=="False")].reason'}
        - {name: Project, type: string, jsonPath: .spec.project}
        - {name: Range, type: string, jsonPath: ".status.resolved.ranges[0]"}
        - {name: Namespaces, type: integer, jsonPath: .status.namespaces}
        - {name: Old pods, type: integer, jsonPath: .status.podsWithOldSettings}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: portclaims.pool.kuryr.openstack.org
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
  annotations:
    # Without them, a reinstalled controller would delete every fixed address.
    helm.sh/resource-policy: keep
spec:
  group: pool.kuryr.openstack.org
  scope: Namespaced
  names:
    kind: PortClaim
    plural: portclaims
    singular: portclaim
    categories: [kuryr]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: Keeps one Neutron port, with its addresses and MAC, for one pod at a time.
          type: object
          properties:
            {{- .Files.Get "schemas/port-claim.yaml" | trim | nindent 12 }}
          x-kubernetes-validations:
            - rule: >-
                !has(oldSelf.status) || !has(oldSelf.status.portID) ||
                (has(oldSelf.spec) && has(oldSelf.spec.addresses)
                ? has(self.spec) && has(self.spec.addresses) && self.spec.addresses == oldSelf.spec.addresses
                : !has(self.spec) || !has(self.spec.addresses))
              message: spec.addresses cannot change once the claim has its port; delete the claim, and make another
      additionalPrinterColumns:
        - {name: Address, type: string, jsonPath: ".status.addresses[0]"}
        - {name: Floating IP, type: string, jsonPath: .status.floatingIP}
        - {name: Pod, type: string, jsonPath: .status.pod}
        - {name: Node, type: string, jsonPath: .status.node}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Second address, type: string, jsonPath: ".status.addresses[1]", priority: 1}
        - {name: Port, type: string, jsonPath: .status.portID, priority: 1}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: porthistories.pool.kuryr.openstack.org
  labels:
    {{- include "kuryr.labels" . | nindent 4 }}
spec:
  group: pool.kuryr.openstack.org
  scope: Cluster
  names:
    kind: PortHistory
    plural: porthistories
    singular: porthistory
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: One page of who had which port. Read it with kuryr-pool history.
          type: object
          properties:
            {{- .Files.Get "schemas/history.yaml" | trim | nindent 12 }}
      additionalPrinterColumns:
        - {name: Holdings, type: integer, jsonPath: .spec.count}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
{{- $request := dict "kind" "ControllerRequest" "plural" "controllerrequests" "what" "An operation" }}
{{- $query := dict "kind" "ControllerQuery" "plural" "controllerqueries" "what" "A read-only operation" }}
{{- range list $request $query }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ .plural }}.pool.kuryr.openstack.org
  labels:
    {{- include "kuryr.labels" $ | nindent 4 }}
spec:
  group: pool.kuryr.openstack.org
  scope: Cluster
  names:
    kind: {{ .kind }}
    plural: {{ .plural }}
    singular: {{ lower .kind }}
    categories: [kuryr]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: {{ .what }} that the kuryr-pool command asks of the leading controller.
          type: object
          required: [spec]
          properties:
            {{- $.Files.Get "schemas/request.yaml" | trim | nindent 12 }}
      additionalPrinterColumns:
        - {name: Operation, type: string, jsonPath: .spec.operation}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
{{- end }}
{{- $question := dict "kind" "PodQuestion" "schema" "pod-question" "what" "Asks the leading controller to explain a pod." }}
{{- $answer := dict "kind" "PodAnswer" "schema" "pod-answer" "what" "The answer to a PodQuestion." }}
{{- range list $question $answer }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ lower .kind }}s.pool.kuryr.openstack.org
  labels:
    {{- include "kuryr.labels" $ | nindent 4 }}
spec:
  group: pool.kuryr.openstack.org
  scope: Cluster
  names:
    kind: {{ .kind }}
    plural: {{ lower .kind }}s
    singular: {{ lower .kind }}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: {{ .what }}
          type: object
          required: [spec]
          properties:
            {{- $.Files.Get (printf "schemas/%s.yaml" .schema) | trim | nindent 12 }}
{{- end }}
