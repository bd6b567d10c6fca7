// Package cost_test holds `cost` and the controller's gauges against what the simulated EC2 charges.
package cost_test

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/plugin/cost"
	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestCost(t *testing.T) { Run(t, "Cost") }

func run(program string, args ...string) []byte {
	GinkgoHelper()
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + Env().Dir, "KUBECONFIG=" + Env().ControlPlane.Kubeconfig}, GinkgoWriter
	output, err := cmd.Output()
	Expect(err).NotTo(HaveOccurred())
	return output
}

// report asks as a user who has the role in docs/cli.md, and no more.
func report(flags ...string) (r cost.Report) {
	GinkgoHelper()
	output := run(filepath.Join(Env().Paths.Root, "bin", "kubectl-plumbline"), append([]string{"cost", "-o", "json", "--as", PluginUser}, flags...)...)
	GinkgoWriter.Printf("%s\n", output)
	Expect(json.Unmarshal(output, &r)).To(Succeed())
	return r
}

// charged is the bill by the simulator's own prices.
func charged() float64 {
	return lo.SumBy(Claims(), func(claim karpv1.NodeClaim) float64 {
		zone, launched := lo.Find(AWS().Zones(), func(zone awssim.Zone) bool { return zone.Name == claim.Labels[ZoneLabel] })
		if !launched {
			return 0
		}
		return AWS().Price(awssim.Offering{InstanceType: claim.Labels[corev1.LabelInstanceTypeStable], Zone: zone, CapacityType: claim.Labels[karpv1.CapacityTypeLabelKey]})
	})
}

// scaleDown leaves a node that is far too large, in a pool that removes only empty ones.
func scaleDown() {
	GinkgoHelper()
	large, small := Pods("large", 1, CPU("12")), Pods("small", 2, CPU("700m"))
	pool := NodePool("main", "e2e")
	pool.Spec.Disruption.ConsolidationPolicy, pool.Spec.Disruption.ConsolidateAfter = karpv1.ConsolidationPolicyWhenEmpty, karpv1.MustParseNillableDuration("5s")
	CreateReady(NodeClass("e2e"), pool, large)
	Bound(large)
	Create(small)
	Bound(small)
	Delete(large)
	Eventually(PodsOf).WithArguments(large).Should(BeEmpty())
}

var _ = Describe("cost", func() {
	It("moves the bill by what its first saving says", Parity, func() {
		GrantDocumentedRole()
		StartDeployed()
		scaleDown()
		before, r := charged(), report()
		Expect(r.Hourly.Dollars()).To(BeNumerically("~", before, 1e-6))
		Expect(r.Savings).NotTo(BeEmpty())

		saving := r.Savings[0]
		run(filepath.Join(Env().Paths.Kubernetes, "kubectl"), "patch", saving.Kind, saving.Name, "-n", saving.Namespace, "--type", "merge", "-p", string(saving.Patch))
		saved, asSaid := func() float64 { return before - charged() }, BeNumerically("~", saving.Hourly.Dollars(), 0.1*saving.Hourly.Dollars())
		Eventually(saved).Should(asSaid)
		Consistently(saved, "5s").Should(asSaid)
		Expect(r.Floor.Dollars()).To(And(BeNumerically(">", 0), BeNumerically("<=", charged())))
	})

	It("agrees with the controller's gauges", Ours, func() {
		GrantDocumentedRole()
		controller := Start()
		scaleDown()
		r := report("--search-for=0")
		// The gauges are worked out soon after a start, and then only every two minutes.
		controller.Kill()
		controller = Start()
		Eventually(Metric(controller, "plumbline_bill_floor_dollars_per_hour", "nodepool", "main"), "90s", "2s").Should(BeNumerically("~", r.Floor.Dollars(), 0.02*r.Floor.Dollars()))
		Expect(Metric(controller, "plumbline_bill_dollars_per_hour", "nodepool", "main")()).To(BeNumerically("~", charged(), 1e-6))
	})
})
