package faults_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestFaults(t *testing.T) { Run(t, "faults") }

// sweep is how long it may take to collect an orphaned instance or an idle launch template.
const sweep = "5m"

// A fleet is the workloads of a spec, and the nodes that were running before its fault.
type fleet struct {
	workloads []*appsv1.Deployment
	settled   []corev1.Node
}

func newFleet() *fleet {
	GinkgoHelper()
	SetDefaultEventuallyTimeout(4 * time.Minute) // A refused launch backs off for up to a minute.
	CreateReady(NodeClass("main"), NodePool("default", "main", In(awsv1.LabelInstanceCPU, "4")))
	f := &fleet{}
	f.grow(2)
	f.settle()
	return f
}

// grow adds pods that each need a new node.
func (f *fleet) grow(count int32) {
	GinkgoHelper()
	workload := Pods(fmt.Sprint("burst-", len(f.workloads)), count, CPU("3"))
	f.workloads = append(f.workloads, workload)
	Create(workload)
}

func (f *fleet) settle() {
	GinkgoHelper()
	for _, workload := range f.workloads {
		f.settled = append(f.settled, Bound(workload)...)
	}
}

func running() []string {
	return lo.FilterMap(AWS().Instances(), func(i awssim.Instance, _ int) (string, bool) { return i.ProviderID(), !i.Terminated })
}

// noSpares lets a template that has leaked be told from one that is kept for a later launch.
var noSpares = Variables{"PLUMBLINE_LAUNCH_TEMPLATE_RETENTION": "0"}

// expectWhole checks that every pod is bound, that nothing has leaked, and that no node that had a pod is gone.
func (f *fleet) expectWhole() {
	GinkgoHelper()
	f.settle()
	claimed := func() []string {
		return lo.Map(Claims(), func(claim karpv1.NodeClaim, _ int) string { return claim.Status.ProviderID })
	}
	Eventually(func(g Gomega) { g.Expect(running()).To(ConsistOf(claimed())) }, sweep, "1s").Should(Succeed(), "every instance has a claim")
	Eventually(func() int { return len(AWS().Templates()) }, sweep, "1s").Should(BeZero(), "launch templates")
	Expect(Drifted()).To(BeEmpty())
	Expect(running()).To(ContainElements(lo.Uniq(lo.Map(f.settled, func(node corev1.Node, _ int) string { return node.Spec.ProviderID }))))
	Expect(claimed()).To(HaveLen(lo.SumBy(f.workloads, func(w *appsv1.Deployment) int { return int(*w.Spec.Replicas) })))
}

var _ = Describe("Every pod is bound, nothing leaks and no node is replaced", Parity, func() {
	It("when the leader of two replicas is killed in the middle of a burst", func() {
		electing := Variables{"DISABLE_LEADER_ELECTION": "false"}
		leader := Start(electing, noSpares)
		f := newFleet()
		standby := Start(electing, noSpares)
		Expect(Metric(standby, "leader_election_master_status")()).To(BeZero())
		// The leader dies once EC2 has its requests, and never learns of the instances.
		AWS().SetLatency("CreateFleet", time.Second)
		fleets := make(chan struct{}, 1000)
		defer AWS().Inject(func(call awssim.Call) *awssim.Error {
			if call.Action == "CreateFleet" {
				fleets <- struct{}{}
			}
			return nil
		})()
		f.grow(8)
		Eventually(fleets).WithPolling(time.Millisecond).Should(Receive())
		leader.Kill()
		f.expectWhole()
		Expect(Metric(standby, "leader_election_master_status")()).To(Equal(1.0))
	})

	It("when EC2 throttles a third of its calls, and launch templates are deleted behind the controller's back", func() {
		Start(noSpares)
		f := newFleet()
		AWS().DeleteTemplates()
		f.grow(2)
		f.settle()

		AWS().Throttle(1.0 / 3)
		AWS().DeleteTemplates()
		f.grow(8)
		f.expectWhole()
		Expect(lo.CountBy(AWS().Calls(), func(call awssim.Call) bool { return call.Err == awssim.Throttled })).To(BeNumerically(">", 5))
	})

	It("when the API server restarts in the middle of a burst", func(ctx context.Context) {
		controller := Start(noSpares)
		f := newFleet()
		AWS().SetLatency("CreateFleet", time.Second)
		f.grow(8)
		Eventually(func() int { return len(Claims()) }).Should(BeNumerically(">", 2))
		Expect(Env().ControlPlane.RestartAPIServer(ctx)).To(Succeed())
		f.expectWhole()
		Expect(controller.Exited()).To(BeFalse())
	})

	It("from stock to Plumbline and back, with nodes running and pods pending", func() {
		controller := StartStock()
		f := newFleet()
		for _, next := range []func(...Variables) *Controller{Start, StartStock} {
			// Some nodes have been launched and have yet to join, and some pods have no claim.
			release := Env().Agent.HoldBoots()
			claims := len(Claims())
			f.grow(2)
			Eventually(Claims).Should(And(HaveLen(claims+2), HaveEach(HaveField("Status.ProviderID", Not(BeEmpty())))))
			controller.Kill()
			f.grow(2)
			controller = next(noSpares)
			release()
			f.settle()
		}
		f.expectWhole()
		Expect(running()).To(HaveLen(len(AWS().Instances())), "no instance was terminated")
	})
})

var _ = Describe("A new instance", Ours, func() {
	It("is kept while the API server is slow to take its claim's status", func(ctx context.Context) {
		Start()
		f := newFleet()
		lift := RefuseUpdates("refuse-status", "false", "nodeclaims/status")
		Eventually(func() error { return Cluster.Client.Status().Update(ctx, &Claims()[0], client.DryRunAll) }).
			Should(MatchError(ContainSubstring("refuse-status")))

		f.grow(1)
		Eventually(running).Should(HaveLen(3))
		// In its first minutes, the collector looks every ten seconds for instances that are over 30 seconds old.
		Consistently(running, "50s", "1s").Should(HaveLen(3))
		lift()
		f.settle()
		Expect(AWS().Instances()).To(HaveLen(3))
	})
})
