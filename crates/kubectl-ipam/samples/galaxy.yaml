apiVersion: v1
kind: ConfigMap
metadata: {name: floatingip-config, namespace: kube-system}
data:
  floatingips: |
    [{"nodeSubnets": ["10.8.0.0/24"], "ips": ["10.9.0.10~10.9.0.99"], "subnet": "10.9.0.0/24", "gateway": "10.9.0.1", "vlan": 3},
     {"routableSubnet": "10.8.1.0/24", "ips": ["10.9.0.100", "10.9.0.110~10.9.0.119"], "subnet": "10.9.0.0/24", "gateway": "10.9.0.1"}]
---
apiVersion: galaxy.k8s.io/v1alpha1
kind: FloatingIP
metadata: {name: 10.9.0.20}
spec: {key: sts_shop_db_db-0, policy: 1}
---
apiVersion: galaxy.k8s.io/v1alpha1
kind: FloatingIP
metadata: {name: 10.9.0.21}
spec: {key: dp_shop_web_web-5d-abcde, policy: 0}
---
apiVersion: galaxy.k8s.io/v1alpha1
kind: FloatingIP
metadata: {name: 10.9.0.22}
spec: {key: dp_shop_api_, policy: 2}
---
apiVersion: galaxy.k8s.io/v1alpha1
kind: FloatingIP
metadata: {name: 10.9.0.23}
spec: {key: pool__blue_, policy: 2}
---
apiVersion: galaxy.k8s.io/v1alpha1
kind: FloatingIP
metadata: {name: 10.9.0.24, labels: {reserved: router}}
spec: {key: pool__router_, policy: 2}
