package intercept

import (
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/karpenter/pkg/events"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// mostPods bounds the memory. A pod beyond it is still found by the sweep, without Karpenter's message.
	mostPods = 50_000
	// RefusalMemory is shorter than the time for which Karpenter avoids an offering, so that one new try after that
	// does not count as a run of refusals.
	RefusalMemory = 2 * time.Minute
)

// PodEvents is Karpenter's event recorder, which also notes what Karpenter says of pods. It sees every event, even
// those that the recorder then drops as duplicates, and changes none.
type PodEvents struct {
	events.Recorder
	clock clock.PassiveClock
	// news has room for one signal, so that the provisioner never waits.
	news chan struct{}

	mu    sync.Mutex
	byPod map[types.UID]LastEvents
}

// LastEvents is what Karpenter has lately said of one pod.
type LastEvents struct {
	// Failure is the scheduler's message, until the pod is nominated for a node.
	Failure  string
	FailedAt time.Time
	// Refusal is the message of the last launch that EC2 refused, and Refusals how many it refused in a row.
	Refusal   string
	RefusedAt time.Time
	Refusals  int
}

// NewPodEvents decorates recorder.
func NewPodEvents(recorder events.Recorder, clk clock.PassiveClock) *PodEvents {
	return &PodEvents{Recorder: recorder, clock: clk, news: make(chan struct{}, 1), byPod: map[types.UID]LastEvents{}}
}

// Publish runs on the provisioner's goroutine.
func (v *PodEvents) Publish(published ...events.Event) {
	v.Recorder.Publish(published...)
	for _, event := range published {
		if pod, ok := event.InvolvedObject.(*corev1.Pod); ok && pod != nil && pod.Spec.NodeName == "" {
			v.note(pod.UID, event)
		}
	}
}

func (v *PodEvents) note(pod types.UID, event events.Event) {
	v.mu.Lock()
	defer v.mu.Unlock()
	last, known := v.byPod[pod]
	if !known && (len(v.byPod) >= mostPods || event.Reason == events.Nominated) {
		return
	}
	// With many pools a message runs to tens of kilobytes, which a substring would keep alive.
	message := strings.Clone(text.Truncate(strings.TrimPrefix(event.Message, "Failed to schedule pod, "), podcause.MaxMessageLength))
	switch now := v.clock.Now(); event.Reason {
	case events.FailedScheduling:
		last.Failure, last.FailedAt = message, now
	case events.Nominated:
		last.Failure, last.FailedAt = "", time.Time{}
	case events.InsufficientCapacityError:
		if now.Sub(last.RefusedAt) > RefusalMemory {
			last.Refusals = 0
		}
		last.Refusal, last.RefusedAt, last.Refusals = message, now, last.Refusals+1
	default:
		return
	}
	v.byPod[pod] = last
	select {
	case v.news <- struct{}{}:
	default:
	}
}

// News signals that there is a new event.
func (v *PodEvents) News() <-chan struct{} { return v.news }

// Of returns the zero value for a pod of which nothing is known.
func (v *PodEvents) Of(pod types.UID) LastEvents {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.byPod[pod]
}

// Keep forgets the pods that are not pending. It spares what came after they were listed.
func (v *PodEvents) Keep(pending func(types.UID) bool, listedAt time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for pod, last := range v.byPod {
		if !pending(pod) && last.FailedAt.Before(listedAt) && last.RefusedAt.Before(listedAt) {
			delete(v.byPod, pod)
		}
	}
}
