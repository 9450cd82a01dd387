clientAuth:
  caConfigMap: cadastre-client-ca
  names: [kube-apiserver]
