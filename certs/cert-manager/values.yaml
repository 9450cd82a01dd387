tls:
  mode: cert-manager
  secretName: cadastre-cert-manager-tls
  # Without an issuer, the chart makes a CA for this release.
  # certManager:
  #   issuerRef: {kind: ClusterIssuer, name: internal-ca}
