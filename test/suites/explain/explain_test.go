package explain_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestExplain(t *testing.T) { Run(t, "explain") }

const (
	reason = "SchedulingExplained"
	gauge  = "plumbline_pods_stuck"
	// soon covers a refused launch, Karpenter's next try ten seconds later, and our round.
	soon = 50 * time.Second
)

func saying(parts ...string) types.GomegaMatcher {
	return ContainElement(And(lo.Map(parts, func(part string, _ int) types.GomegaMatcher { return ContainSubstring(part) })...))
}

// eventsFrom is for Eventually.
func eventsFrom(source, reason string) func() []corev1.Event {
	return func() []corev1.Event {
		var events corev1.EventList
		Expect(Cluster.Client.List(context.Background(), &events, client.MatchingFields{"source": source, "reason": reason})).To(Succeed())
		return events.Items
	}
}

// createMonitoringCase creates its pod last, once nothing else is in the way.
func createMonitoringCase() {
	objects := lo.Must(Decode(string(lo.Must(os.ReadFile(filepath.Join(Env().Paths.Root, MonitoringCase))))))
	for _, object := range objects[:len(objects)-1] {
		Create(object)
	}
	for _, name := range []string{"builds", "ingress", "search"} {
		pool := NodePool(name, "bottlerocket")
		pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: name, Effect: corev1.TaintEffectNoSchedule}}
		CreateReady(pool)
	}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: "data-alertmanager-0"}}
	Eventually(func() corev1.PersistentVolumeClaimPhase { return Get(claim).Status.Phase }).Should(Equal(corev1.ClaimBound))
	Create(objects[len(objects)-1])
}

var _ = Describe("A stuck pod", func() {
	It("is told of the space in a subnet ID, beside Karpenter's own event, and is counted until that is mended", Ours, func() {
		controller := Start()
		createMonitoringCase()
		Eventually(eventsFrom("karpenter", "FailedScheduling")).Should(ConsistOf(HaveField("Message", ContainSubstring("did not tolerate"))))
		Eventually(Messages(reason, "alertmanager-0"), soon).Should(ConsistOf(And(
			HavePrefix("No node for this pod: volume data-alertmanager-0 is in zone us-east-1d"),
			ContainSubstring("EC2NodeClass bottlerocket"), ContainSubstring(`" subnet-0d", matches nothing: remove the leading space.`),
			ContainSubstring("Waiting will not help. 3 other NodePools"), Not(ContainSubstring("ingress")))))
		Expect(Metric(controller, gauge, "cause", "Zone", "nodepool", "monitoring")()).To(BeEquivalentTo(1))

		Edit(NodeClass("bottlerocket"), func(class *awsv1.EC2NodeClass) { class.Spec.SubnetSelectorTerms[1].ID = "subnet-0d" })
		Eventually(func() ([]Sample, error) { return controller.Samples(context.Background(), gauge) }).Should(HaveEach(HaveField("Value", 0.0)))
		Eventually(Nodes).Should(HaveLen(1))
		Expect(Metric(controller, "plumbline_explanation_failures_total")()).To(BeZero())
	})

	It("is told what only the controller knows, and pods that get a node are told nothing", Ours, func() {
		controller := Start()
		AWS().SetFleetErrors(func(o awssim.Offering) string {
			if o.Zone.Name == "us-east-1c" {
				return "InsufficientFreeAddressesInSubnet"
			}
			return map[string]string{"m5.large": "InsufficientInstanceCapacity", "c5.large": "VcpuLimitExceeded"}[o.InstanceType]
		})
		// Each pod has a pool to itself, so that none shares a node.
		pods := func(name, instanceType, zone string) client.Object {
			return Pods(name, 1, OnPool(name), Selecting(corev1.LabelInstanceTypeStable, instanceType), Selecting(ZoneLabel, zone))
		}
		fine := Pods("fine", 1, OnPool("fine"), Selecting(corev1.LabelInstanceTypeStable, "r5.large"), Selecting(ZoneLabel, "us-east-1a"))
		CreateReady(NodeClass("main"), NodePool("capacity", "main"), NodePool("quota", "main"), NodePool("subnet", "main"), NodePool("fine", "main"), fine)
		Create(pods("capacity", "m5.large", "us-east-1a"), pods("quota", "c5.large", "us-east-1a"), pods("subnet", "r5.large", "us-east-1c"))

		Eventually(Messages(reason), soon).Should(And(
			saying("EC2 has no capacity for on-demand m5.large in us-east-1a", "(InsufficientInstanceCapacity)", "Waiting may help"),
			saying("vCPU quota", "(VcpuLimitExceeded)", "Service Quotas"),
			saying("no free addresses", "subnet-0c", "(InsufficientFreeAddressesInSubnet)")))
		for cause, pool := range map[string]string{"Capacity": "capacity", "Quota": "quota", "SubnetFull": "subnet"} {
			Expect(Metric(controller, gauge, "cause", cause, "nodepool", pool)()).To(BeEquivalentTo(1))
		}
		Bound(fine)
		Expect(Messages(reason, PodsOf(fine)[0].Name)()).To(BeEmpty())
	})

	It("is told of a launch that fails after scheduling", Ours, func() {
		Start()
		CreateReady(NodeClass("main"), NodePool("default", "main"))
		AWS().SetFleetErrors(func(awssim.Offering) string { return "PendingVerification" })
		Create(Pods("web", 1))
		Eventually(Messages(reason), soon).Should(saying("NodeClaim default-", "fails to launch (AccountPendingVerification)"))
	})

	It("is told which condition keeps every pool from being Ready, of which Karpenter says nothing", Ours, func() {
		Start()
		class := NodeClass("main")
		class.Spec.SecurityGroupSelectorTerms[0].Tags = map[string]string{"no": "match"}
		Create(class, NodePool("default", "main"), Pods("web", 1))
		Eventually(Messages(reason), soon).Should(saying("NodePool default is not Ready", "EC2NodeClass main has SecurityGroupsReady=False"))
		Expect(eventsFrom("karpenter", "FailedScheduling")()).To(BeEmpty())
	})

	It("shares one analysis with its replicas, each of which is told once, even across a restart", Ours, func() {
		controller := Start()
		pool := NodePool("default", "main")
		pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse("0")}
		CreateReady(NodeClass("main"), pool, Pods("web", 60))
		Eventually(eventsFrom("plumbline", reason), soon).Should(HaveLen(60))
		// An answer is checked again every thirty seconds.
		Expect(Metric(controller, "plumbline_explanation_duration_seconds")()).To(BeNumerically("<", 4))

		controller.Kill()
		Eventually(Metric(Start(), gauge, "cause", "Limit")).Should(BeEquivalentTo(60))
		Consistently(eventsFrom("plumbline", reason), 3*time.Second).Should(And(HaveLen(60), HaveEach(HaveField("Count", BeEquivalentTo(1)))))
	})

	It("is told by kubectl plumbline why of a Spot shortage, and not to raise the pool's limit", Parity, func() {
		Start()
		AWS().SetFleetErrors(func(o awssim.Offering) string {
			return lo.Ternary(o.CapacityType == karpv1.CapacityTypeSpot, "InsufficientInstanceCapacity", "")
		})
		pool := NodePool("spot", "main")
		pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
			In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeSpot), In(awsv1.LabelInstanceFamily, "m5")}
		pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse("32")}
		CreateReady(NodeClass("main"), pool, Pods("web", 2))
		Eventually(why("deploy/web"), soon, "5s").Should(And(ContainSubstring("stuck (Capacity)"),
			MatchRegexp(`Fix +Add on-demand .*\n +Rehearsed: it places 2 pods`), Not(ContainSubstring("Raise")), HaveSuffix("exit 1")))
	})

	It("is explained by kubectl plumbline why, with no help from the controller", Parity, func() {
		Start(Gates("Explain=false"))
		createMonitoringCase()
		Eventually(eventsFrom("karpenter", "FailedScheduling")).ShouldNot(BeEmpty())

		output := why("alertmanager-0")()
		Expect(output).To(HaveSuffix("exit 1"))
		Expect(strings.Split(output, "\n")).To(And(
			saying("Fix", "remove the leading space"), saying("monitoring", "subnets", "-> 0"), saying("3 other pools", "taints")))
		Consistently(Messages(reason), 6*time.Second).Should(BeEmpty())
	})
})
