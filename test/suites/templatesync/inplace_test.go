package templatesync_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// step gives each edit keys of its own, so that one left over from an earlier edit shows.
func step(name string) func(*karpv1.NodeClaimTemplate) {
	return func(template *karpv1.NodeClaimTemplate) {
		template.Labels = map[string]string{"team": name, "step/" + name: ""}
		template.Annotations = map[string]string{"step/" + name: ""}
		template.Spec.Taints = taints("dedicated="+name+":NoSchedule", "step/"+name+":PreferNoSchedule")
	}
}

// expectStep waits until all claims and nodes have that step's keys and no other's.
func expectStep(controller *Controller, pool *karpv1.NodePool, count int, name string) {
	GinkgoHelper()
	steps := WithTransform(func(entries map[string]string) []string {
		return lo.Filter(lo.Keys(entries), func(key string, _ int) bool { return karpv1.GetLabelDomain(key) == "step" || key == "owner" })
	}, ConsistOf("step/"+name))
	metadata := And(HaveField("Labels", And(steps, HaveKeyWithValue("team", name))), HaveField("Annotations", steps))
	Eventually(Nodes, soon).Should(And(HaveLen(count), HaveEach(And(metadata,
		HaveField("Spec.Taints", ConsistOf(taints("dedicated="+name+":NoSchedule", "step/"+name+":PreferNoSchedule")))))))
	Expect(Claims()).To(HaveEach(And(metadata, HaveField("Annotations", HaveKeyWithValue(karpv1.NodePoolHashAnnotationKey, Get(pool).Hash())))))
	Eventually(Metric(controller, unconverged), soon).Should(BeZero())
}

// refuseSteps makes the API server refuse the label team=no-nodeclaims on NodeClaims, and team=no-nodes on Nodes.
func refuseSteps(node corev1.Node) (lift func()) {
	GinkgoHelper()
	lift = RefuseUpdates("refuse-steps", "object.metadata.?labels.team.orValue('') != 'no-' + request.resource.resource", "nodes", "nodeclaims")
	Eventually(func() error {
		probe := Get(&node)
		probe.Labels["team"] = "no-nodes"
		return Cluster.Client.Update(context.Background(), probe, client.DryRunAll)
	}, soon).Should(MatchError(ContainSubstring("refuse-steps")))
	return lift
}

var _ = Describe("An edit in place", Ours, func() {
	It("reaches stock's nodes when it comes with the opt-in, and stock takes them back with no drift", func() {
		stock := StartStock()
		pool := teamPool("e2e", "e2e", "")
		node := launch(3, NodeClass("e2e"), pool)[0]
		instances, everDrifted := providerIDs(), watchForDrift()
		stock.Kill()

		controller := Start()
		Edit(pool, func(pool *karpv1.NodePool) {
			pool.Annotations[modeAnnotation] = "InPlace"
			step("b")(&pool.Spec.Template)
		})
		expectStep(controller, pool, 3, "b")
		Eventually(Messages("TemplateEditedInPlace", "e2e"), soon).Should(HaveLen(1))

		By("repairing to the edited taint, which the claim's spec does not have, and sparing others' keys")
		tamper(node, `{"metadata":{"labels":{"theirs":"1"}},"spec":{"taints":[{"key":"theirs","effect":"NoSchedule"}]}}`)
		Eventually(taintsOf(node), soon).Should(ConsistOf(taints("theirs:NoSchedule", "dedicated=b:NoSchedule", "step/b:PreferNoSchedule")))
		Expect(Claims()).To(HaveEach(HaveField("Spec.Taints", taints("dedicated=a:NoSchedule"))))
		editTemplate(pool, func(template *karpv1.NodeClaimTemplate) {
			template.ObjectMeta, template.Spec.Taints = karpv1.ObjectMeta{}, nil
		})
		Eventually(taintsOf(node), soon).Should(Equal(taints("theirs:NoSchedule")))
		Expect(labelsOf(node)()).To(And(HaveKey("theirs"), Not(HaveKey("team"))))
		Eventually(Metric(controller, unconverged), soon).Should(BeZero())

		controller.Kill()
		stock = StartStock()
		Eventually(Metric(stock, "controller_runtime_reconcile_total", "controller", "nodeclaim.disruption"), soon).Should(BeNumerically(">=", 3))
		Consistently(everDrifted, "3s").Should(BeEmpty())
		Expect(providerIDs()).To(ConsistOf(instances))
	})

	It("never marks a claim Drifted over 150 quick edits, while nodes are launching and joining", func() {
		controller := Start()
		pool := teamPool("e2e", "e2e", "InPlace")
		launch(3, NodeClass("e2e"), pool)
		everDrifted, release := watchForDrift(), Env().Agent.HoldBoots()
		// Karpenter makes no claims for a pool that is edited this often, so these come first, and launch slowly.
		AWS().SetLatency("CreateFleet", time.Second)
		Create(Pods("late", 2, OnPool("e2e"), OnePerNode(), CPU("3"), anyTaint))
		Eventually(Claims).Should(HaveLen(5))

		random, edits := rand.New(rand.NewPCG(Seed(), 0)), 0
		edit := func() {
			edits++
			editTemplate(pool, step(fmt.Sprint("s", edits)))
			time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
		}
		for range 100 {
			edit()
		}
		Expect(Metric(controller, unconverged)()).To(BeNumerically(">=", 2), "the claims that have yet to join")
		release()
		for range 50 {
			edit()
		}

		Expect(everDrifted()).To(BeEmpty())
		expectStep(controller, pool, 5, fmt.Sprint("s", edits))
		Expect(everDrifted()).To(BeEmpty())
		Expect(Messages("TemplateDiverged")()).To(BeEmpty())
		Expect(Messages("TemplateRepaired")()).To(BeEmpty())
	})

	It("is finished after a kill at any step, even if the pool is edited again meanwhile", func() {
		controller := Start()
		pool := teamPool("e2e", "e2e", "InPlace")
		refuseSteps(launch(3, NodeClass("e2e"), pool)[0])
		instances, everDrifted := providerIDs(), watchForDrift()
		restart := func(next string) {
			GinkgoHelper()
			controller.Kill()
			editTemplate(pool, step(next))
			controller = Start()
			expectStep(controller, pool, 3, next)
		}

		By("a kill before the pool is hashed")
		restart("first")

		By("a kill before the claims are written")
		editTemplate(pool, step("no-nodeclaims"))
		Eventually(Messages("TemplateSyncFailed", Claims()[0].Name), soon).ShouldNot(BeEmpty())
		Expect(Metric(controller, unconverged)()).To(Equal(3.0))
		restart("second")

		By("a kill between the claims and their nodes")
		editTemplate(pool, step("no-nodes"))
		Eventually(Claims, soon).Should(HaveEach(HaveField("Labels", HaveKeyWithValue("team", "no-nodes"))))
		Expect(teams()).To(HaveEach("second"))
		Expect(Metric(controller, unconverged)()).To(Equal(3.0))
		restart("third")

		Expect(everDrifted()).To(BeEmpty())
		Expect(providerIDs()).To(ConsistOf(instances))
	})
})
