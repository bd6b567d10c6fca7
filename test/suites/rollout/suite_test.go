package rollout_test

import (
	"regexp"
	"slices"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestRollout(t *testing.T) { Run(t, "rollout") }

const (
	halted      = "plumbline_rollout_halted"
	brokenImage = "echo broken"
)

// quick shortens a pod's nomination, which holds a node, to ten seconds.
var quick = Variables{"BATCH_MAX_DURATION": "2s", "FEATURE_GATES": "StaticCapacity=true"}

// start runs the controller in an account with one type that the pools allow, which spares it CPU. Karpenter takes a
// price list with no bare metal for a failure.
func start() *Controller {
	GinkgoHelper()
	AWS().KeepInstanceTypes(regexp.MustCompile(`^m5\.(xlarge|metal)$`))
	return Start(quick)
}

func rollingPool(name string, mode apis.RolloutMode) *karpv1.NodePool {
	pool := NodePool(name, "e2e")
	pool.Annotations = map[string]string{apis.RolloutAnnotation: string(mode)}
	return pool
}

func setImage(class *awsv1.EC2NodeClass, script string) {
	GinkgoHelper()
	Edit(class, func(class *awsv1.EC2NodeClass) {
		class.Spec.UserData = lo.Ternary(script == "", nil, new("#!/bin/bash\n"+script))
	})
}

func names(nodes []corev1.Node) []string {
	return lo.Map(nodes, func(node corev1.Node, _ int) string { return node.Name })
}

// left is for Eventually. It returns those of the nodes that are still there.
func left(nodes []corev1.Node) func() []string {
	return func() []string { return lo.Intersect(names(nodes), names(Nodes())) }
}

func tainted() []string {
	return names(lo.Filter(Nodes(), func(node corev1.Node, _ int) bool { return apis.HasDriftedTaint(&node) }))
}

func readyPods(workload *appsv1.Deployment) func() int {
	return func() int {
		return lo.CountBy(PodsOf(workload), func(pod corev1.Pod) bool {
			return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			})
		})
	}
}

func recordOn(pool *karpv1.NodePool) func() string {
	return func() string { return Get(pool).Annotations[apis.RolloutRecordAnnotation] }
}
