apiVersion: v2
name: kuryr-pool
description: Pooled OpenStack Neutron ports for Kubernetes pods
type: application
version: 0.1.0
appVersion: 0.1.0
# Admission policies, and the node's name in service account tokens.
kubeVersion: ">=1.30.0-0"
keywords: [cni, openstack, neutron, kuryr]
