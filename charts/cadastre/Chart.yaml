apiVersion: v2
name: cadastre
description: One ledger for the node blocks, ClusterIPs and floating pod IPs of a cluster
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.33.0-0"
keywords: [ipam, networking, podcidr, clusterip]
