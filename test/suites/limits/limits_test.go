package limits_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestLimits(t *testing.T) { Run(t, "EC2's request limits") }

// expiry is how long an unused template may take to go.
const expiry = 5 * time.Minute

func isZonal(name string) bool { return strings.Contains(name, "/zone-id/") }

func templateNames() []string {
	return lo.Map(AWS().Templates(), func(t awssim.Template, _ int) string { return t.Name })
}

// coldPools makes pools in six zones, gives EC2 its latencies, and then gives each pool one pod.
func coldPools(count int) []*appsv1.Deployment {
	class := NodeClass("main")
	class.Spec.SubnetSelectorTerms = AllZones()
	Create(class)
	names := lo.Times(count, func(i int) string { return fmt.Sprint("pool-", i) })
	CreateReady(lo.Map(names, func(name string, _ int) client.Object { return NodePool(name, class.Name) })...)
	AWS().SetLatency("CreateLaunchTemplate", 300*time.Millisecond)
	AWS().SetLatency("DescribeLaunchTemplates", 100*time.Millisecond)
	return lo.Map(names, func(name string, _ int) *appsv1.Deployment {
		workload := Pods(name, 1, OnPool(name))
		Create(workload)
		return workload
	})
}

func nodesOf(workloads []*appsv1.Deployment) []corev1.Node {
	return lo.FlatMap(workloads, func(workload *appsv1.Deployment, _ int) []corev1.Node { return Bound(workload) })
}

var _ = Describe("Under EC2's request limits", func() {
	It("twelve cold pools in six zones get nodes with their AZ ID, and no call is throttled", Ours, func() {
		Start()
		nodes := nodesOf(coldPools(12))
		Expect(AWS().ThrottledCalls()).To(BeEmpty())
		Expect(lo.CountBy(nodes, func(node corev1.Node) bool { return FirstWrite(node).Labels[ZoneIDLabel] != "" })).To(BeNumerically(">=", 11))
	})

	It("a throttled fleet is not followed by one in another form, and no template is made twice", Ours, func() {
		Start()
		stop := AWS().Inject(func(call awssim.Call) *awssim.Error {
			fleet, isFleet := call.Input.(*ec2.CreateFleetInput)
			return lo.Ternary(isFleet && !lo.FromPtr(fleet.DryRun), awssim.Throttled, nil)
		})
		workloads := coldPools(1)
		// The SDK sends each fleet three times.
		Eventually(func() int { return AWS().ThrottledCalls()["CreateFleet"] }).Should(BeNumerically(">", 6))
		stop()
		Expect(FirstWrite(nodesOf(workloads)[0]).Labels).To(HaveKey(ZoneIDLabel))
		for _, fleet := range awssim.Inputs[ec2.CreateFleetInput](AWS()) {
			Expect(isZonal(*fleet.LaunchTemplateConfigs[0].LaunchTemplateSpecification.LaunchTemplateName)).To(BeTrue())
		}
		Expect(lo.FindDuplicatesBy(awssim.Inputs[ec2.CreateLaunchTemplateInput](AWS()),
			func(input *ec2.CreateLaunchTemplateInput) string { return *input.LaunchTemplateName })).To(BeEmpty())
	})
})

var _ = Describe("No launch template is left behind", Ours, func() {
	It("by a crash in mid-creation, nor by deletions that fail", func() {
		first := Start()
		workloads := coldPools(2)
		// The successor's first listing does not show these.
		AWS().SetDelays(awssim.Delays{TemplateUnknown: 20 * time.Second, SlowTemplates: 1})
		Eventually(templateNames).WithPolling(10 * time.Millisecond).Should(ContainElement(Satisfy(isZonal)))
		first.Kill()
		AWS().SetDelays(awssim.DefaultDelays())
		for _, workload := range workloads {
			Delete(workload)
		}
		// With the pools' templates of no use to it, the successor cannot come across them by name.
		for _, claim := range Claims() {
			Expect(Cluster.Client.Delete(GinkgoT().Context(), &claim)).To(Succeed())
		}
		failures := 0
		AWS().Inject(func(call awssim.Call) *awssim.Error {
			if call.Action != "DeleteLaunchTemplate" {
				return nil
			}
			failures++
			return lo.Ternary(failures <= 5, &awssim.Error{Code: "UnauthorizedOperation", Status: 403}, nil)
		})
		Start()
		Eventually(templateNames, expiry, time.Second).Should(BeEmpty())
	})

	It("by a rollback with the budget full", func() {
		const budget = 30
		ours := Start(Variables{"PLUMBLINE_LAUNCH_TEMPLATE_BUDGET": fmt.Sprint(budget)})
		nodesOf(coldPools(5))
		// What the burst left no tokens for, a later launch makes.
		for i := 0; i < 10 && lo.CountBy(templateNames(), isZonal) < budget; i++ {
			more := Pods(fmt.Sprint("more-", i), 2, OnPool(fmt.Sprint("pool-", 4-i%5)), OnePerNode())
			Create(more)
			Bound(more)
		}
		Expect(lo.CountBy(templateNames(), isZonal)).To(Equal(budget))
		ours.Kill()
		// Upstream deletes one at a time, and gives up on one that is throttled three times.
		AWS().SetLatency("DeleteLaunchTemplate", 200*time.Millisecond)
		instances := len(AWS().Instances())
		StartStock()
		Eventually(templateNames, expiry, time.Second).Should(BeEmpty())
		Expect(Drifted()).To(BeEmpty())
		Expect(AWS().Instances()).To(And(HaveLen(instances), HaveEach(HaveField("Terminated", false))))
	})
})
