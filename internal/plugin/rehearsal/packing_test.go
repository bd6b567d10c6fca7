package rehearsal

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// Nine pods of one CPU need an m5.4xlarge to share a node, and fit on three quarters of that in smaller ones.
func TestPackingIsPlayedWhereTheControllerAndThePoolHaveIt(t *testing.T) {
	for _, gate := range []bool{true, false} {
		s := newStage(t)
		allow(consolidating(s.pool), "m5.large", "m5.xlarge", "m5.2xlarge", "m5.4xlarge")
		packed := s.pool.DeepCopy()
		packed.Annotations[apis.PackingAnnotation] = apis.Cheapest
		play := func(change Change) (with, without float64) {
			ctx, from := s.cluster()
			from.Packing = gate
			after, before, err := Compare(ctx, from, change)
			s.Expect(err).NotTo(HaveOccurred())
			s.Expect(after.Stranded).To(BeEmpty())
			return after.Bill.Hourly, before.Bill.Hourly
		}
		expected := 4 * m5XLarge
		if gate {
			expected = 3 * m5XLarge
		}

		unconsolidated := packed.DeepCopy()
		unconsolidated.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("Never")
		launch := editing(unconsolidated)
		launch.Rollouts = []Rollout{{New: newPods("web", 9, "cpu=1")}}
		launched, _ := play(launch)
		s.Expect(launched).To(BeNumerically("~", expected), "a launch, with the gate %v", gate)

		machine := s.Node(s.pool, "large", "m5.4xlarge", fleettest.Zones[0])
		for i := range 9 {
			s.Pod(machine, fmt.Sprint("web-", i), "cpu=1")
		}
		split, kept := play(editing(packed))
		s.Expect([]float64{split, kept}).To(HaveExactElements(BeNumerically("~", expected), BeNumerically("~", 4*m5XLarge)), "a split, with the gate %v", gate)
	}
}
