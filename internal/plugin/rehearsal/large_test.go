package rehearsal

import (
	"testing"

	. "github.com/onsi/gomega"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// BenchmarkRoll is for profiles. The published figures are BenchmarkPlan's, which reads a real API server.
func BenchmarkRoll(b *testing.B) {
	s := &stage{WithT: NewWithT(b), Fleet: fleettest.Large(1000), ctx: b.Context()}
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
