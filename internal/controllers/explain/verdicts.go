package explain

import (
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/pkg/explain"
)

const (
	// mostVerdicts bounds the memory. A pod beyond it is still found by the sweep, without Karpenter's message.
	mostVerdicts = 50_000
	// refusalMemory is shorter than the time for which Karpenter avoids an offering, so that one new try after that
	// does not count as a run of refusals.
	refusalMemory = 2 * time.Minute
)

// Verdicts is Karpenter's event recorder, which also notes what Karpenter says of pods. It sees every event, even
// those that the recorder then drops as duplicates, and changes none.
type Verdicts struct {
	events.Recorder
	clock clock.PassiveClock
	// news has room for one signal, so that the provisioner never waits.
	news chan struct{}

	mu    sync.Mutex
	byPod map[types.UID]verdict
}

type verdict struct {
	// failure is the scheduler's message, until the pod is nominated for a node.
	failure  string
	failedAt time.Time
	// refusal is the message of the last launch that EC2 refused, and refusals how many it refused in a row.
	refusal   string
	refusedAt time.Time
	refusals  int
}

// NewVerdicts decorates recorder.
func NewVerdicts(recorder events.Recorder, clk clock.PassiveClock) *Verdicts {
	return &Verdicts{Recorder: recorder, clock: clk, news: make(chan struct{}, 1), byPod: map[types.UID]verdict{}}
}

// Publish runs on the provisioner's goroutine.
func (v *Verdicts) Publish(published ...events.Event) {
	v.Recorder.Publish(published...)
	for _, event := range published {
		if pod, ok := event.InvolvedObject.(*corev1.Pod); ok && pod != nil && pod.Spec.NodeName == "" {
			v.note(pod.UID, event)
		}
	}
}

func (v *Verdicts) note(pod types.UID, event events.Event) {
	v.mu.Lock()
	defer v.mu.Unlock()
	last, known := v.byPod[pod]
	if !known && (len(v.byPod) >= mostVerdicts || event.Reason == events.Nominated) {
		return
	}
	// With many pools a message runs to tens of kilobytes, which a substring would keep alive.
	message := strings.Clone(text.Truncate(strings.TrimPrefix(event.Message, "Failed to schedule pod, "), explain.MaxMessageLength))
	switch now := v.clock.Now(); event.Reason {
	case events.FailedScheduling:
		last.failure, last.failedAt = message, now
	case events.Nominated:
		last.failure, last.failedAt = "", time.Time{}
	case events.InsufficientCapacityError:
		if now.Sub(last.refusedAt) > refusalMemory {
			last.refusals = 0
		}
		last.refusal, last.refusedAt, last.refusals = message, now, last.refusals+1
	default:
		return
	}
	v.byPod[pod] = last
	select {
	case v.news <- struct{}{}:
	default:
	}
}

func (v *Verdicts) of(pod types.UID) verdict {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.byPod[pod]
}

// keep forgets the pods that are not pending. It spares what came after they were listed.
func (v *Verdicts) keep(pending func(types.UID) bool, listedAt time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for pod, last := range v.byPod {
		if !pending(pod) && last.failedAt.Before(listedAt) && last.refusedAt.Before(listedAt) {
			delete(v.byPod, pod)
		}
	}
}
