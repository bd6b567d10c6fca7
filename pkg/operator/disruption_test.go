package operator

import (
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
)

// A controller of upstream's that kept the first account of costs would see it empty, or would fill the wrong one.
func TestEverythingThatSharesTheClustersCostIsBuiltAgain(t *testing.T) {
	sharing := lo.Filter(upstreamUses(t, "sigs.k8s.io/karpenter/pkg/controllers"), func(use string, _ int) bool { return strings.Contains(use, "cost.ClusterCost") })
	g := NewWithT(t)
	g.Expect(sharing).To(ContainElement(ContainSubstring("disruption.NewController(")))
	ours := slices.Concat(upstreamUses(t, "."), upstreamUses(t, "../../internal/upstream"))
	g.Expect(lo.Reject(sharing, func(use string, _ int) bool { return slices.Contains(ours, use) || strings.Contains(use, ": var ") })).To(BeEmpty())
}
