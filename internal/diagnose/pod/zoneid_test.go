package pod_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// In each case the pod may run in a or b, which have one such pod each, and spreads on the other key.
func TestAnswersFollowTheZoneIDTopologyGate(t *testing.T) {
	for name, limit := range map[string]func(*world){
		"pool by name": func(w *world) { w.require(isIn(zoneKey, zoneA, zoneB)); w.spread(zoneIDKey) },
		"pool by ID":   func(w *world) { w.require(isIn(zoneIDKey, "use1-az1", "use1-az2")); w.spread(zoneKey) },
		"pod by name":  func(w *world) { w.pod.Spec.NodeSelector[zoneKey] = zoneA; w.spread(zoneIDKey) },
		"pod by ID":    func(w *world) { w.pod.Spec.NodeSelector[zoneIDKey] = "use1-az1"; w.spread(zoneKey) },
	} {
		for _, gate := range []bool{false, true} {
			w := newWorld()
			w.catalog, w.zoneIDTopology = smallCatalog, gate
			limit(w)
			w.addFullNode(zoneA, "2")
			w.addFullNode(zoneB, "2")
			g, e := NewWithT(t), w.explain(t)
			g.Expect(lo.Ternary(gate, w.everSchedulable, w.schedulable)(t)).To(Equal(gate), name)
			g.Expect(e.Stuck()).To(Equal(!gate), "%s: %s", name, e.Message())
		}
	}
}

func TestRespellingDoesNotMoveTheBlame(t *testing.T) {
	with := func(given func(*world)) func(*world) { return func(w *world) { w.zoneIDTopology = true; given(w) } }
	runAll(t, []stuckCase{{
		name: "a spread by ID and a volume with no subnet", cause: podcause.CauseZone,
		given: with(func(w *world) { w.spread(zoneIDKey); w.addVolume("data", zoneD) }),
		says:  []string{"a subnet in us-east-1d"}, omits: []string{"spread"},
	}, {
		name: "a pool's ID with no subnet", cause: podcause.CauseZone,
		given: with(func(w *world) { w.require(isIn(zoneIDKey, "use1-az4")); w.addFullNode(zoneD, "2") }),
		says:  []string{"use1-az4 (us-east-1d)", "has subnets only in"},
	}, {
		name: "a zone with another's ID", cause: podcause.CauseZone,
		given: with(func(w *world) { w.pod.Spec.NodeSelector = map[string]string{zoneKey: zoneA, zoneIDKey: "use1-az2"} }),
		says:  []string{"zone us-east-1a (use1-az1)", "zone ID use1-az2 (us-east-1b)"},
	}, {
		name: "a spread by ID into a zone that only another pool has", cause: podcause.CauseTopology,
		given: with(func(w *world) {
			w.require(isIn(zoneIDKey, "use1-az1"))
			taint(w.addPool("other", isIn(zoneKey, zoneB)), "other")
			w.spread(zoneIDKey)
			w.addFullNode(zoneA, "2")
		}),
		says: []string{"spread over zone ID", "us-east-1b"},
	}})
}
