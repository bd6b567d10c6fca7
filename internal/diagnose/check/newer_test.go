package check_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/plumbline/plumbline/internal/diagnose/check"
)

func TestANewerTypeIsNeitherImpossibleNorPatchedAway(t *testing.T) {
	g, cluster := NewWithT(t), inCluster()
	cluster.Recorded, cluster.AllInstanceTypes = true, catalog.Anywhere(ctx, nil)
	for _, facts := range []check.Facts{inFile(), cluster} {
		for _, requirement := range []string{"karpenter.k8s.aws/instance-generation Gt 8", "@family In m8g m9g c9g", "@type In m9g.large"} {
			g.Expect(check.NodePool(ctx, pool(requirement), facts)).To(BeEmpty(), requirement)
		}
		flexible := pool("@family In m9g c9g", "@cpu In 4 8", "karpenter.k8s.aws/instance-ebs-bandwidth Gt 1")
		for i := range flexible.Spec.Template.Spec.Requirements {
			flexible.Spec.Template.Spec.Requirements[i].MinValues = new(2 - i/2)
		}
		g.Expect(check.NodePool(ctx, flexible, facts)).To(BeEmpty())
		g.Expect(check.NodePool(ctx, pool("@size In large", "@cpu Gt 16"), facts)).To(oneError(check.NoInstanceType))
		for _, requirement := range []string{"@family In m8g m12g", "@family In m12g", "karpenter.k8s.aws/instance-generation Gt 11"} {
			g.Expect(check.NodePool(ctx, pool(requirement), facts)).To(ConsistOf(And(HaveField("Severity", check.Note), HaveField("Patch", ""))), requirement)
		}
	}
}
