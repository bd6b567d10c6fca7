package cli

import (
	"encoding/json"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/plugin/cost"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// Nine pods of one CPU need an m5.4xlarge to share a node, and fit on three quarters of that in smaller ones.
func TestCostOffersCheaperPacking(t *testing.T) {
	under := func(image string) (r cost.Report) {
		f := fleettest.New(fleettest.Catalog())
		f.ReadyClass()
		pool := f.Pool("main")
		pool.Spec.Template.Spec.Requirements[1] = fleettest.In(corev1.LabelInstanceTypeStable, "m5.large", "m5.xlarge", "m5.2xlarge", "m5.4xlarge")
		f.Deployment("web", slices.Repeat([]fleettest.Machine{f.Node(pool, "large", "m5.4xlarge", fleettest.Zones[0])}, 9), nil, "cpu=1")
		controller := &appsv1.Deployment{Namespace: "kube-system", Name: "karpenter"}
		controller.Spec.Template.Spec.Containers = []corev1.Container{{Image: image, Env: []corev1.EnvVar{{Name: "KARPENTER_SERVICE"}}}}
		f.Objects = append(f.Objects, controller)
		NewWithT(t).Expect(json.Unmarshal([]byte(executeOnce(t, f.Reader(), "", "cost", "-o", "json").Stdout), &r)).To(Succeed())
		return r
	}
	g := NewWithT(t)
	optIn := And(HaveField("Fix.Text", ContainSubstring("plumbline/packing: Cheapest")), HaveField("Hourly", cost.Money(192_000)), HaveField("NodeClaims", ConsistOf("large-claim")))
	g.Expect(under("example.com/plumbline:dev").Savings).To(ContainElement(And(optIn, HaveField("Message", Not(ContainSubstring("needs"))),
		HaveField("Patch", WithTransform(func(patch json.RawMessage) string { return string(patch) }, MatchJSON(`{"metadata":{"annotations":{"plumbline/packing":"Cheapest"}}}`))))))

	official := under("public.ecr.aws/karpenter/controller:latest")
	g.Expect(official.OtherSavings).To(ContainElement(And(optIn, HaveField("Message", ContainSubstring("needs Plumbline's image")), HaveField("Patch", BeEmpty()))))
	g.Expect(official.Savings).NotTo(ContainElement(optIn))
}
