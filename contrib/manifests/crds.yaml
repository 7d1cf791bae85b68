# Generated from contrib/helm/templates/crds.yaml by contrib/manifests/generate.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: portinventories.pool.kuryr.openstack.org
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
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
      # Left open: an older version must not prune what a newer one wrote, and pods wait on these writes.
      schema:
        openAPIV3Schema:
          description: The Neutron ports of the node of the same name.
          type: object
          properties:
            spec:
              description: Written by the controller. The node's ports, how to plug them, and which are being recycled.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              description: Written by the node's daemon. Which ports are free, and which are broken.
              type: object
              x-kubernetes-preserve-unknown-fields: true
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
  name: controllerrequests.pool.kuryr.openstack.org
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
spec:
  group: pool.kuryr.openstack.org
  scope: Cluster
  names:
    kind: ControllerRequest
    plural: controllerrequests
    singular: controllerrequest
    categories: [kuryr]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: An operation that the kuryr-pool command asks of the leading controller.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [operation]
              properties:
                operation:
                  description: What the controller is to do.
                  type: string
                arguments:
                  description: The operation's arguments.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
            status:
              description: The controller's progress and answer.
              type: object
              x-kubernetes-preserve-unknown-fields: true
      additionalPrinterColumns:
        - {name: Operation, type: string, jsonPath: .spec.operation}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: controllerqueries.pool.kuryr.openstack.org
  labels:
    app.kubernetes.io/name: kuryr-pool
    app.kubernetes.io/instance: kuryr-pool
spec:
  group: pool.kuryr.openstack.org
  scope: Cluster
  names:
    kind: ControllerQuery
    plural: controllerqueries
    singular: controllerquery
    categories: [kuryr]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: A read-only operation that the kuryr-pool command asks of the leading controller.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [operation]
              properties:
                operation:
                  description: What the controller is to do.
                  type: string
                arguments:
                  description: The operation's arguments.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
            status:
              description: The controller's progress and answer.
              type: object
              x-kubernetes-preserve-unknown-fields: true
      additionalPrinterColumns:
        - {name: Operation, type: string, jsonPath: .spec.operation}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
