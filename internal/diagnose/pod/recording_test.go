package pod_test

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

func TestTypesNewerThanARecording(t *testing.T) {
	familyKey := awsv1.LabelInstanceFamily
	after := func(generation string) karpv1.NodeSelectorRequirementWithMinValues {
		return karpv1.NodeSelectorRequirementWithMinValues{Key: awsv1.LabelInstanceGeneration, Operator: corev1.NodeSelectorOpGt, Values: []string{generation}}
	}
	selecting := func(key, value string) func(*world) { return func(w *world) { w.pod.Spec.NodeSelector[key] = value } }
	listing := func(given func(*world), missing ...string) func(*world) {
		return func(w *world) { given(w); w.recording = &podcause.Recording{Missing: missing, Exact: true} }
	}
	for name, c := range map[string]struct {
		given func(*world)
		cause podcause.Cause
		says  string
	}{
		"a type":                            {selecting(typeKey, "m9g.large"), podcause.CauseUnknown, "m9g.large"},
		"a family":                          {selecting(familyKey, "c9g"), podcause.CauseUnknown, "c9g"},
		"one that looks like a slip":        {selecting(typeKey, "m8gq.large"), podcause.CauseUnknown, "m8gq.large"},
		"a generation":                      {func(w *world) { w.require(after("8")) }, podcause.CauseUnknown, "requirements[0]"},
		"a category's next":                 {func(w *world) { w.require(after("7")); w.require(isIn(awsv1.LabelInstanceCategory, "p")) }, podcause.CauseUnknown, "requirements[1]"},
		"beside one that is too small":      {func(w *world) { w.require(isIn(typeKey, "m5.large", "m9g.4xlarge")); w.request("cpu", "8") }, podcause.CauseUnknown, "m9g.4xlarge"},
		"in a pool that is not the nearest": {func(w *world) { taint(w.pools[0], "a"); w.addPool("new", after("8")) }, podcause.CauseUnknown, "NodePool new"},
		"and a taint":                       {func(w *world) { taint(w.pools[0], "a"); w.require(after("8")) }, podcause.CauseTaint, "toleration"},
		"that the pool excludes":            {func(w *world) { w.require(isIn(familyKey, "m5")); selecting(typeKey, "m9g.large")(w) }, podcause.CauseSelector, "m9g.large, but NodePool default"},
		"a misspelled size":                 {selecting(typeKey, "m8g.lage"), podcause.CauseSelector, "to m8g.large"},
		"an old generation":                 {selecting(typeKey, "m5.3xlarge"), podcause.CauseSelector, "No instance type"},
		"a range that has types":            {func(w *world) { w.require(after("5")); selecting(awsv1.LabelInstanceGPUName, "t4")(w) }, podcause.CauseSelector, "t4"},
		"that has a price":                  {listing(selecting(familyKey, "m9g"), "m9g.large"), podcause.CauseUnknown, "m9g"},
		"that has none":                     {listing(selecting(familyKey, "c9g"), "m9g.large"), podcause.CauseSelector, "No instance type"},
		"in a live catalogue":               {func(w *world) { selecting(familyKey, "c9g")(w); w.recording = nil }, podcause.CauseSelector, "No instance type"},
	} {
		t.Run(name, func(t *testing.T) {
			g, w := NewWithT(t), newWorld()
			w.recording = &podcause.Recording{}
			c.given(w)
			e := w.explain(t)
			t.Log(e.Message())
			g.Expect(e.Cause).To(Equal(c.cause))
			g.Expect(e.Message()).To(ContainSubstring(c.says))
			g.Expect(e.Remaining).To(BeEmpty())
			if c.cause == podcause.CauseUnknown {
				g.Expect(e.Fixes).To(ConsistOf(And(HaveField("Text", ContainSubstring("--instance-types")), HaveField("Patches", BeEmpty()))))
			}
		})
	}
}

func TestARefusalWithNoCode(t *testing.T) {
	stuckCase{given: refusing(""), cause: podcause.CauseCapacity, omits: []string{"()"},
		says: []string{"EC2 recently refused or took back on-demand or spot p4d.24xlarge in us-east-1a", "Waiting may help"}}.run(t)
}
