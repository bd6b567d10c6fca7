package nodes_test

import (
	"context"
	"path"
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

const classRecord, gauge = "plumbline/class-record", "plumbline_nodes_blocked"

var _ = Describe("The controller", Ours, func() {
	It("names the fields by which a node of stock's has drifted, counts it while it is held, and reports its removal", func() {
		stock := StartStock()
		class, web := NodeClass("e2e"), Pods("web", 1)
		class.Spec.Tags, class.Spec.UserData = map[string]string{"team": "a"}, new("#!/bin/sh\necho s3cret-old")
		CreateReady(class, NodePool("e2e", "e2e"), web)
		node, budget, claim := Bound(web)[0], protect(web), &Claims()[0]
		stock.Kill()
		controller := Start()
		Eventually(func() map[string]string { return Get(claim).Annotations }, soon).Should(HaveKey(classRecord))

		Edit(class, func(class *awsv1.EC2NodeClass) {
			class.Spec.Tags["team"], class.Spec.UserData = "b", new("#!/bin/sh\necho s3cret-new")
		})
		const changed = "EC2NodeClass e2e changed in spec.tags, spec.userData."
		Eventually(Messages("DriftExplained", claim.Name), soon).Should(ConsistOf(changed))
		Eventually(Metric(controller, gauge, "nodepool", "e2e", "state", "Drifted", "cause", "PodDisruptionBudget"), soon).Should(Equal(1.0))

		Delete(budget)
		Eventually(Messages("NodeRemoved", "e2e")).Should(ConsistOf(containing(
			"Node "+node.Name, node.Labels[corev1.LabelInstanceTypeStable], node.Labels[ZoneLabel], " old) was removed: Drifted. "+changed)))
		expectWhy("node/"+node.Name, 0, "no longer exists", changed)
		Expect(controller.Log()).To(And(ContainSubstring(`"message":"node removed"`), Not(ContainSubstring("s3cret"))))
	})

	It("tells apart the reasons for which nodes are removed", func() {
		Start()
		names := []string{"consolidated", "empty", "expired", "spot", "claim", "node"}
		pools := lo.SliceToMap(names, func(name string) (string, *karpv1.NodePool) { return name, NodePool(name, "e2e") })
		pods := lo.SliceToMap(names, func(name string) (string, *appsv1.Deployment) { return name, Pods(name, 1, OnPool(name)) })
		pools["spot"] = NodePool("spot", "e2e", In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeSpot))
		pools["expired"].Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration("30s")
		pods["consolidated"] = Pods("consolidated", 1, OnPool("consolidated"), CPU("3"))
		Create(NodeClass("e2e"))
		for _, name := range names {
			CreateReady(pools[name])
		}
		Create(lo.Map(names, func(name string, _ int) client.Object { return pods[name] })...)
		nodes := lo.SliceToMap(lo.Without(names, "expired"), func(name string) (string, corev1.Node) { return name, Bound(pods[name])[0] })

		Edit(pods["consolidated"], func(workload *appsv1.Deployment) { CPU("100m")(&workload.Spec.Template) })
		for _, name := range []string{"empty", "spot", "claim", "node"} {
			Delete(pods[name])
		}
		consolidateAfter(pools["consolidated"], "0s")
		consolidateAfter(pools["empty"], "0s")
		Expect(AWS().Interrupt(path.Base(nodes["spot"].Spec.ProviderID), 2*time.Minute)).To(Succeed())
		Expect(Cluster.Client.Delete(context.Background(), &Claims("claim")[0])).To(Succeed())
		Expect(Cluster.Client.Delete(context.Background(), new(nodes["node"]))).To(Succeed())
		Eventually(Messages("NodeRemoved", "expired")).Should(ContainElement(ContainSubstring("removed: Expired. It reached its expireAfter of 30s.")))
		Delete(pods["expired"])
		for pool, reason := range map[string]string{
			"consolidated": "Consolidated.", "empty": "Empty.", "spot": "SpotInterrupted.", "claim": "Manual. Its NodeClaim", "node": "Manual. Its Node was",
		} {
			Eventually(Messages("NodeRemoved", pool)).Should(ConsistOf(containing(nodes[pool].Name, "removed: "+reason)))
		}

		AWS().SetFleetErrors(func(awssim.Offering) string { return "InsufficientInstanceCapacity" })
		CreateReady(NodePool("scarce", "e2e", In(corev1.LabelInstanceTypeStable, "m5.large")), Pods("scarce", 1, OnPool("scarce")))
		Eventually(Messages("NodeRemoved", "scarce")).Should(ContainElement(containing("no instance", "removed: LaunchFailed.", "InsufficientInstanceCapacity")))
	})
})

var _ = Describe("With the gate DisruptionReports off, the controller", Parity, func() {
	It("records and reports nothing", func() {
		Start(Gates("DisruptionReports=false"))
		web := Pods("web", 1)
		CreateReady(NodeClass("e2e"), NodePool("e2e", "e2e"), web)
		Bound(web)
		Delete(web)
		Consistently(Claims, "2s").Should(ConsistOf(HaveField("Annotations", Not(HaveKey(classRecord)))))
		Delete(&Claims()[0])
		Consistently(Messages("NodeRemoved"), "2s").Should(BeEmpty())
	})
})
