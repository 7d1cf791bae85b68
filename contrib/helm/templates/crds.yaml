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
        - {name: Gateway, type: string, jsonPath: ".spec.gateway.addresses[0].ip"}
        - {name: Trunk, type: string, jsonPath: .spec.trunk.id}
        - {name: Draining, type: boolean, jsonPath: .spec.draining}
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
