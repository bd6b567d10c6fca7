package fixes

import (
	"encoding/json"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

func TestAShortPatchMakesTheSameChangeOrFails(t *testing.T) {
	in := func(key string, values ...string) requirement {
		return requirement{Key: key, Operator: "In", Values: values}
	}
	pool := func(requirements ...requirement) []byte {
		p := karpv1.NodePool{}
		p.Spec.Template.Spec.Requirements = requirements
		return lo.Must(json.Marshal(p))
	}
	g, a, b := NewWithT(t), in("a", "1"), in("b", "1")
	for _, after := range [][]requirement{{a, in("b", "1", "2")}, {b}, {a}, {{Key: "a", Operator: "Exists"}, b, in("c", "1")}} {
		patch := lo.Must(jsonpatch.DecodePatch(lo.Must(json.Marshal(requirementOperations([]requirement{a, b}, after)))))
		g.Expect(patch.Apply(pool(a, b))).To(MatchJSON(pool(after...)))
		g.Expect(patch.Apply(pool(b, a))).Error().To(HaveOccurred())
	}
}
