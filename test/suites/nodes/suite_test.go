package nodes_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestNodes(t *testing.T) { Run(t, "Nodes") }

// soon covers the gauge's interval, on a busy machine.
const soon = "60s"

// answer is what the plugin printed, and its exit code.
type answer struct {
	Text string
	Code int
}

// why is for Eventually. Each run costs a second of CPU, so poll it slowly.
func why(args ...string) func() answer {
	return func() answer {
		cmd := exec.Command(filepath.Join(Env().Paths.Root, "bin", "kubectl-plumbline"), append([]string{"why"}, args...)...)
		cmd.Env = []string{"HOME=" + Env().Dir, "KUBECONFIG=" + Env().ControlPlane.Kubeconfig}
		output, _ := cmd.CombinedOutput()
		return answer{string(output), cmd.ProcessState.ExitCode()}
	}
}

func containing(parts ...string) types.GomegaMatcher {
	return And(lo.Map(parts, func(part string, _ int) types.GomegaMatcher { return ContainSubstring(part) })...)
}

// expectWhy waits for an answer that has the exit code and all the parts.
func expectWhy(target string, code int, parts ...string) {
	GinkgoHelper()
	var got answer
	Eventually(func() string { got = why(target)(); return got.Text }, soon, "2s").Should(containing(parts...))
	GinkgoWriter.Printf("$ why %s\n%s\n", target, got.Text)
	Expect(got.Code).To(Equal(code), got.Text)
}

// protect adds a PodDisruptionBudget that allows no eviction of the workload's pods.
func protect(workload *appsv1.Deployment) *policyv1.PodDisruptionBudget {
	GinkgoHelper()
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: workload.Name},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: workload.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(0))},
	}
	Create(budget)
	return budget
}

func consolidateAfter(pool *karpv1.NodePool, after string) {
	GinkgoHelper()
	Edit(pool, func(pool *karpv1.NodePool) {
		pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration(after)
	})
}

func expectGone(node corev1.Node) {
	GinkgoHelper()
	Eventually(Claims).ShouldNot(ContainElement(HaveField("Status.NodeName", node.Name)))
}
