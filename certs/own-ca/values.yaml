tls:
  mode: secret
  secretName: cadastre-own-tls
