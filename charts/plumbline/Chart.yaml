apiVersion: v2
name: plumbline
description: The official Karpenter chart with Plumbline's image, feature gates, alerts and dashboard
type: application
# `make publish` sets both.
version: 0.1.0
appVersion: dev
home: https://github.com/plumbline/plumbline
dependencies:
  # `make chart` takes it from the Go module cache, so the line's module file alone decides its version.
  - name: karpenter
    version: ">=1.0.0"
