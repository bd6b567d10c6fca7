package explain

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/clock"

	"github.com/plumbline/plumbline/internal/apis"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

const (
	eventsPerSecond, eventBurst = 10, 50
	// repeatAfter is just short of the hour for which the API server keeps events by default.
	repeatAfter = 55 * time.Minute
	// mostWaiting bounds the queue. It is refilled at every round, long before it can run dry.
	mostWaiting = 1000
)

// A notice is an event that is due.
type notice struct {
	object               *corev1.ObjectReference
	reason, key, message string
	cause                podcause.Cause
}

type receipt struct {
	key string
	at  time.Time
}

// outbox sends events at a fixed rate, and remembers what each pod was last told.
type outbox struct {
	recorder record.EventRecorder
	clock    clock.PassiveClock
	filled   chan struct{}

	mu      sync.Mutex
	waiting []notice
	told    map[types.UID]receipt
}

func newOutbox(recorder record.EventRecorder, clk clock.PassiveClock) *outbox {
	return &outbox{recorder: recorder, clock: clk, filled: make(chan struct{}, 1), told: map[types.UID]receipt{}}
}

// recall learns what an earlier leader has said.
func (o *outbox) recall(events []corev1.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, event := range events {
		if pod := event.InvolvedObject.UID; event.LastTimestamp.After(o.told[pod].at) {
			o.told[pod] = receipt{event.Annotations[apis.ExplanationAnnotation], event.LastTimestamp.Time}
		}
	}
}

// fill replaces the queue. A group in which no pod has been told yet gets one pod to the front.
// A stale answer is told to nobody.
func (o *outbox) fill(stuck []*group, loops []notice, pending func(types.UID) bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.told, func(object types.UID, _ receipt) bool {
		return !pending(object) && !slices.ContainsFunc(loops, func(n notice) bool { return n.object.UID == object })
	})
	var rest []notice
	firsts := lo.Reject(loops, func(n notice, _ int) bool { return o.knows(n.object, n.key) })
	for _, g := range lo.Reject(stuck, func(g *group, _ int) bool { return g.stale }) {
		n := notice{reason: apis.ReasonSchedulingExplained, key: g.answer.Key(), message: g.answer.Message(), cause: g.answer.Cause}
		due := lo.Reject(g.pods, func(pod *corev1.ObjectReference, _ int) bool { return o.knows(pod, n.key) })
		for i, pod := range lo.Slice(due, 0, mostWaiting) {
			if n.object = pod; i == 0 && len(due) == len(g.pods) {
				firsts = append(firsts, n)
			} else if len(rest) < mostWaiting {
				rest = append(rest, n)
			}
		}
	}
	o.waiting = lo.Slice(append(firsts, rest...), 0, mostWaiting)
	select {
	case o.filled <- struct{}{}:
	default:
	}
}

func (o *outbox) knows(object *corev1.ObjectReference, key string) bool {
	last := o.told[object.UID]
	return last.key == key && o.clock.Since(last.at) < repeatAfter
}

func (o *outbox) run(ctx context.Context) {
	limiter := flowcontrol.NewTokenBucketRateLimiter(eventsPerSecond, eventBurst)
	for limiter.Wait(ctx) == nil {
		if !o.sendNext() {
			select {
			case <-o.filled:
			case <-ctx.Done():
			}
		}
	}
}

func (o *outbox) sendNext() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.waiting) == 0 {
		return false
	}
	next := o.waiting[0]
	o.waiting = o.waiting[1:]
	o.told[next.object.UID] = receipt{next.key, o.clock.Now()}
	o.recorder.AnnotatedEventf(next.object, map[string]string{apis.ExplanationAnnotation: next.key, apis.CauseAnnotation: string(next.cause)},
		corev1.EventTypeWarning, next.reason, "%s", next.message)
	return true
}
