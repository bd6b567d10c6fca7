apiVersion: v2
name: plumbline
description: The official Karpenter chart with Plumbline's image, feature gates and alerts
type: application
version: 0.1.0
home: https://github.com/plumbline/plumbline
dependencies:
  # `make chart` takes it from the Go module cache, so go.mod alone decides its version.
  - name: karpenter
    version: ">=1.0.0"
