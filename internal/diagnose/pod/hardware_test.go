package pod_test

import (
	"encoding/json"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

func texts(e podcause.Explanation) []string {
	return lo.Map(e.Candidates, func(c podcause.Candidate, _ int) string { return c.Text })
}

func TestAFixKeepsHardwareThatIsSelectedByLabel(t *testing.T) {
	for _, selector := range [][2]string{{typeKey, "g5.xlarge"}, {awsv1.LabelInstanceGPUName, "t4"}, {typeKey, "inf2.xlarge"},
		{awsv1.LabelInstanceLocalNVME, "75"}, {typeKey, "m5.metal"}, {typeKey, "m6g.large"}} {
		t.Run(selector[1], func(t *testing.T) {
			g, w := NewWithT(t), newWorld()
			w.require(isIn(typeKey, "m5.large"))
			w.pod.Spec.NodeSelector[selector[0]] = selector[1]
			e := w.explain(t)
			g.Expect(e.Fixes).NotTo(BeEmpty())
			for _, fix := range e.Fixes {
				g.Expect(w.patched(fix).pod.Spec.NodeSelector).To(HaveKey(selector[0]), fix.Text)
			}
			g.Expect(w.patched(e.Fixes[0]).everSchedulable(t)).To(BeTrue())
		})
	}
}

func TestASizeOfDiskThatNoTypeHasStillAsksForADisk(t *testing.T) {
	w := newWorld()
	w.pod.Spec.NodeSelector[awsv1.LabelInstanceLocalNVME] = "101"
	NewWithT(t).Expect(texts(w.explain(t))).To(ConsistOf(HavePrefix("Only if the pod can do without local disks")))
}

func TestASelectorMayGoIfWhatItImpliesStays(t *testing.T) {
	for selected, c := range map[string]struct {
		allowed []string
		left    map[string]string
	}{
		"g5.xlarge": {[]string{"g4dn.xlarge"}, nil},
		"c5.large":  {[]string{"m5.large", "m6g.large"}, map[string]string{archKey: "amd64"}},
	} {
		g, w := NewWithT(t), newWorld()
		w.require(isIn(typeKey, c.allowed...))
		w.pod.Spec.NodeSelector[typeKey] = selected
		fixes := w.explain(t).Fixes
		g.Expect(w.patched(fixes[len(fixes)-1]).pod.Spec.NodeSelector).To(Equal(c.left))
	}
}

func TestATaintedPoolIsNotWidenedUnderItsOtherWorkloads(t *testing.T) {
	for key, values := range map[string][2]string{archKey: {"amd64", "arm64"}, capacityKey: {"on-demand", "spot"}} {
		g, w := NewWithT(t), newWorld()
		w.require(isIn(key, values[0]))
		taint(w.pools[0], "team")
		w.tolerate("team")
		w.pod.Spec.NodeSelector[key] = values[1]
		other := w.addFullNode(zoneA, "2")
		g.Expect(texts(w.explain(t))).To(And(ContainElement(ContainSubstring("of its own")), Not(ContainElement(ContainSubstring("Add "+values[1])))))

		other.Spec.NodeSelector[key] = values[0]
		g.Expect(texts(w.explain(t))).To(ContainElement(HavePrefix("Add " + values[1])))
	}

	w := newWorld()
	w.require(isIn(archKey, "amd64"))
	taint(w.pools[0], "team")
	w.tolerate("team")
	w.pod.Spec.NodeSelector = map[string]string{archKey: "arm64", karpv1.NodePoolLabelKey: "default"}
	other := w.addFullNode(zoneA, "2")
	NewWithT(t).Expect(texts(w.explain(t))).To(ConsistOf(And(HavePrefix("Only if"), ContainSubstring("default/"+other.Name))))
}

func TestAPoolOfItsOwnKeepsTheSourcesSafeguards(t *testing.T) {
	g, w := NewWithT(t), newWorld()
	w.require(isIn(archKey, "amd64"))
	w.pod.Spec.NodeSelector[archKey] = "arm64"
	w.request("cpu", "3")
	source := &w.pools[0].Spec
	source.Limits, source.Template.Spec.ExpireAfter = karpv1.Limits(quantities("cpu", "2", "memory", "1000Gi")), karpv1.MustParseNillableDuration("Never")
	source.Disruption = karpv1.Disruption{ConsolidateAfter: karpv1.MustParseNillableDuration("1h"), Budgets: []karpv1.Budget{{Nodes: "0"}}}
	created := func() (pool karpv1.NodePool) {
		fix := w.explain(t).Fixes[0]
		g.Expect(w.patched(fix).everSchedulable(t)).To(BeTrue())
		g.Expect(json.Unmarshal(fix.Creates[0].Manifest, &pool)).To(Succeed())
		g.Expect(string(fix.Creates[0].Manifest)).To(ContainSubstring(`"expireAfter":"Never"`))
		return pool
	}
	first := created()
	g.Expect(json.Marshal(first.Spec.Disruption)).To(MatchJSON(lo.Must(json.Marshal(source.Disruption))))
	g.Expect(json.Marshal(first.Spec.Limits)).To(MatchJSON(`{"cpu": "8", "memory": "1000Gi"}`))
	w.pod.Namespace = "other"
	g.Expect(created().Name).NotTo(Equal(first.Name))
}

func TestADeepCutOfARequestIsNoPlainFix(t *testing.T) {
	for request, offered := range map[string]bool{"2200m": true, "3": false} {
		w := newWorld()
		on("m5.large", func(w *world) { w.request("cpu", request) })(w)
		NewWithT(t).Expect(lo.Contains(texts(w.explain(t)), "Lower the request to 1930m.")).To(Equal(offered), request)
	}
}
