package suite

import (
	"context"

	"github.com/onsi/ginkgo/v2"
	corev1 "k8s.io/api/core/v1"
)

// RestartKubelet has a node admit its pods again, and returns the names of those that it failed.
func RestartKubelet(node corev1.Node) []string {
	ginkgo.GinkgoHelper()
	failed, err := Env().Agent.RestartKubelet(context.Background(), node.Name)
	succeed(err)
	return failed
}
