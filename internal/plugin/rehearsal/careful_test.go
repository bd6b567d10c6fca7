package rehearsal

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

func (s *stage) playCarefully(change Change) Outcome {
	ctx, from := s.cluster()
	from.Rollouts = true
	with, _, err := Compare(ctx, from, change)
	s.Expect(err).NotTo(HaveOccurred())
	return with
}

func TestACarefulRollTakesOneNodeFirstAndOneZoneAtATime(t *testing.T) {
	const step = 90 * time.Second
	for mode, want := range map[apis.RolloutMode]time.Duration{"careful": step, apis.Careful: 2 * step, apis.ByZone: 4 * step} {
		s := newStage(t)
		s.pool.Annotations[apis.RolloutAnnotation] = string(mode)
		s.run("web", 6, "cpu=3")
		o := s.playCarefully(s.roll())
		s.Expect(causes(o)).To(Equal(map[Cause]int{Drift: 6}))
		s.Expect(o.Duration).To(Equal(want), string(mode))
		s.Expect(s.play(s.roll()).Duration).To(Equal(step), "under the official controller")
	}
}

func TestACarefulRollUsesOldRoomOnlyAtItsLimit(t *testing.T) {
	s := newStage(t)
	s.pool.Annotations[apis.RolloutAnnotation], s.pool.Spec.Limits = string(apis.Careful), limits("cpu=4")
	s.run("web", 3, "cpu=1")
	for _, m := range s.nodes {
		m.Node.Spec.Taints = []corev1.Taint{apis.DriftedTaint}
	}
	o := s.playCarefully(s.roll())
	s.Expect(causes(o)).To(Equal(map[Cause]int{Drift: 3}))
	s.Expect(o.Stalls).To(BeEmpty())
}

func TestAHaltedRollStallsUntilAnEdit(t *testing.T) {
	s := newStage(t)
	consolidating(s.pool)
	s.pool.Annotations[apis.RolloutAnnotation] = string(apis.Careful)
	s.pool.Annotations[apis.RolloutRecordAnnotation] = `{"version":1,"halt":{"cause":"PodsNotReady"}}`
	s.run("web", 3, "cpu=1")
	change := s.roll()
	o := s.playCarefully(change)
	s.Expect(o.Gone).To(BeEmpty())
	s.Expect(o.Stalls).To(ConsistOf(And(HaveField("Hold", ByHalt), HaveField("NodeClaims", HaveLen(3)))))

	edited := s.pool.DeepCopy()
	edited.Spec.Template.Labels = map[string]string{"image": "mended"}
	change.Pools = editing(edited).Pools
	s.Expect(s.playCarefully(change).Gone).To(HaveLen(3))
}
