package operator

import (
	"go/types"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"golang.org/x/tools/go/packages"
)

// upstreamUses returns the functions, methods, fields and variables of Karpenter that a package uses, each named by
// its own package and its type, so that a namesake from another package does not count.
func upstreamUses(t *testing.T, path string) []string {
	t.Helper()
	loaded, err := packages.Load(&packages.Config{Context: t.Context(), Mode: packages.LoadSyntax}, path)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	NewWithT(t).Expect(loaded).To(ConsistOf(HaveField("Errors", BeEmpty())))
	return lo.Uniq(lo.FilterMap(lo.Values(loaded[0].TypesInfo.Uses), func(used types.Object, _ int) (string, bool) {
		if used.Pkg() == nil || used.Pkg() == loaded[0].Types {
			return "", false
		}
		return used.Pkg().Path() + ": " + types.ObjectString(used, nil), strings.Contains(used.Pkg().Path(), "karpenter")
	}))
}

// An option or a hook that upstream adds to its main function compiles here without complaint, and would be lost.
func TestTheWiringUsesEverythingThatUpstreamsMainDoes(t *testing.T) {
	g := NewWithT(t)
	upstream := upstreamUses(t, "github.com/aws/karpenter-provider-aws/cmd/controller")
	g.Expect(upstream).To(ContainElements(ContainSubstring("overlay.Decorate("), ContainSubstring("metrics.Decorate(")))
	g.Expect(lo.Without(upstream, upstreamUses(t, ".")...)).To(ConsistOf(ContainSubstring("field InstanceProvider ")), "only that is replaced by our own")
}
