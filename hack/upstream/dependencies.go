//go:build tools

package main

// Upstream's suites are compiled inside this module. This import keeps what they need in go.mod and go.sum.
import _ "sigs.k8s.io/karpenter/test/pkg/environment/common"
