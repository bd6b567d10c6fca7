package plan_test

import (
	"testing"

	. "github.com/onsi/gomega"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

// The world's nodes are two hours old.
func TestMaxAgeDriftsTheNodesThatAreOlder(t *testing.T) {
	g := NewWithT(t)
	aged := func(age string) object {
		return merged(teamPool, `{metadata: {annotations: {plumbline/max-age: `+age+`}}}`)
	}
	p := threeNodes(true, teamPool, idClass).plan(aged("90m"))
	g.Expect(actions(p)).To(Equal("Replace Replace Replace"))
	g.Expect(p.Nodes[0].Reasons).To(ConsistOf(And(HaveField("Cause", apis.MaxAgeDrifted), HaveField("Message", ContainSubstring("older than 90m")))))
	g.Expect(actions(threeNodes(true, teamPool, idClass).plan(aged("3h")))).To(Equal("Keep Keep Keep"))
	g.Expect(actions(threeNodes(false, teamPool, idClass).plan(aged("90m")))).To(Equal("Keep Keep Keep"), "under the official controller")

	w := threeNodes(true, aged("90m"), idClass)
	for _, claim := range w.claims {
		claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDrifted, apis.MaxAgeDrifted, "")
	}
	g.Expect(actions(w.plan(aged("90m")))).To(Equal("Replace* Replace* Replace*"))
	g.Expect(actions(w.plan(aged("3h")))).To(Equal("Keep Keep Keep"))
}

func TestThePaceOfARollByZone(t *testing.T) {
	pool, edit := merged(teamPool, `{metadata: {annotations: {plumbline/rollout: ByZone}}}`), merged(idClass, `{spec: {tags: {a: b}}}`)
	ours, theirs := threeNodes(true, pool, idClass).plan(edit), threeNodes(false, pool, idClass).plan(edit)
	g := NewWithT(t)
	g.Expect(ours.Pace).To(ConsistOf(HaveField("Message", MatchRegexp(`^10% at a time; one node first; by zone: use1-az1, then use1-az[2-9]$`))))
	g.Expect(theirs.Pace).To(ConsistOf(HaveField("Message", "10% at a time")))
}
