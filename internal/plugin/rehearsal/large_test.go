package rehearsal

import (
	"flag"
	"testing"

	. "github.com/onsi/gomega"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

var largeNodes = flag.Int("nodes", 1000, "The size of BenchmarkRoll's fleet")

// BenchmarkRoll is for profiles. The published figures are BenchmarkPlan's, which reads a real API server.
func BenchmarkRoll(b *testing.B) {
	s := &stage{WithT: NewWithT(b), Fleet: fleettest.Large(*largeNodes), ctx: b.Context()}
	change := Change{Drifted: map[string]bool{}}
	for _, object := range s.Objects {
		if claim, isClaim := object.(*karpv1.NodeClaim); isClaim {
			change.Drifted[claim.Name] = true
		}
	}
	for b.Loop() {
		with, without := s.compare(change)
		b.Log(causes(with), len(with.Come), len(with.Stalls), with.Bill, with.Unfinished, causes(without), without.Bill)
	}
}
