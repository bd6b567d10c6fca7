package picture_test

import (
	"context"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

var _ = Describe("In another region", func() {
	underBoth("the plugin goes by the controller's prices", func(_ context.Context, start func(...Variables) *Deployment) {
		InRegion("eu-west-1")
		Expect(AWS().AddInstanceType("m9g.large", "m8g.large", 0.123)).To(Succeed())
		AWS().SetFleetErrors(func(o awssim.Offering) string {
			return lo.Ternary(o.InstanceType == "m9g.large", "InsufficientInstanceCapacity", "")
		})
		deployment := start(Variables{"FEATURE_GATES": "SpotToSpotConsolidation=true"})
		pool, large := NodePool("spot", "e2e", In(karpv1.CapacityTypeLabelKey, "spot")), Pods("large", 1, CPU("12"), OnPool("spot"))
		small, starved := Pods("small", 1, OnPool("spot")), Pods("starved", 1, OnPool("new"))
		CreateReady(NodeClass("e2e"), pool, NodePool("new", "e2e", In(corev1.LabelInstanceTypeStable, "m9g.large")), large, starved)
		node := Bound(large)[0]
		Create(small)
		Bound(small)
		Delete(large)

		By("telling a shortage of a type that is newer than the catalogue")
		Eventually(plugin, gaugeTime, "4s").WithArguments("why", "deploy/starved").Should(saying(1, "stuck (Capacity)", "EC2 recently refused", "m9g.large"))
		Expect(plugin("check")).To(saying(0, "0 errors, 0 notes"))

		By("pricing a spot node")
		zone, _ := lo.Find(AWS().Zones(), func(zone awssim.Zone) bool { return zone.Name == node.Labels[ZoneLabel] })
		price := AWS().Price(awssim.Offering{InstanceType: node.Labels[corev1.LabelInstanceTypeStable], Zone: zone, CapacityType: "spot"})
		Expect(whyNode(node.Name)).To(Equal(nodeAnswer{"Keep", "ConsolidateAfter", "controller", &price}))
		Expect(plugin("why", "node/"+node.Name)).To(saying(0, "Otherwise Karpenter would replace it", "at the controller's prices"))

		By("answering the same from a snapshot")
		file := filepath.Join(GinkgoT().TempDir(), "cluster.json.gz")
		Expect(plugin("snapshot", file)).To(And(saying(0, "Saved"), HaveField("Err", "")))
		for _, command := range [][]string{{"why", "nodepool/spot"}, {"check"}, {"zones"}, {"plan", "--delete", "nodepool/spot"}} {
			live := plugin(command...)
			Expect(plugin(append(command, "--from", file)...)).To(And(HaveField("Out", live.Out), HaveField("Code", live.Code)))
		}
		Expect(plugin("why", "deploy/starved", "--from", file)).To(saying(1, "stuck (Capacity)"))

		By("doing without them when the port-forward hangs")
		release := HangPortForwards()
		Expect(plugin("why", "node/"+node.Name)).To(And(saying(0, "it sent nothing for 4.5s", "--prices"), HaveField("Out", Not(ContainSubstring("$")))))
		Expect(whyNode(node.Name, "--prices", deployment.Controller().MetricsURL+"/metrics")).To(Equal(nodeAnswer{"Keep", "ConsolidateAfter", "given", &price}))
		release()

		By("being right that it would be replaced")
		Edit(pool, func(pool *karpv1.NodePool) {
			pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
		})
		Eventually(func() []corev1.Node { return Nodes("spot") }, gaugeTime).Should(ContainElement(HaveField("Name", Not(Equal(node.Name)))))
	})
})
