// Package explain tells stuck pods why they get no node, in an event, and counts them. It runs on one goroutine of
// its own and only reads, so the most that it can cost the provisioner is CPU, which it rations.
package explain

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/controller/intercept"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

const (
	// A round follows each of Karpenter's events about a pod, but no sooner than shortestRest after the last, and no later than
	// sweepInterval.
	shortestRest  = 2 * time.Second
	sweepInterval = 4 * time.Second
	// A round starts no analysis after roundBudget, and gives up on one after deadline. It checks old answers only
	// until refreshBudget, so that a new shape does not wait behind them.
	refreshBudget = time.Second
	roundBudget   = 5 * time.Second
	deadline      = 10 * time.Second
	// syncPatience bounds the wait for Karpenter's state, which never syncs while a claim fails to launch.
	syncPatience = time.Minute
)

// Explainer is the engine.
type Explainer interface {
	Explain(context.Context, *corev1.Pod, podcause.Observed) (podcause.Explanation, error)
}

// Options are what a Controller needs.
type Options struct {
	// Pods is the manager's cache, with Karpenter's index of pods by node.
	Pods      client.Reader
	State     *state.Cluster
	PodEvents *intercept.PodEvents
	Refusals  *intercept.Refusals
	Clock     clock.Clock
	// NewExplainer takes a new view of the cluster.
	NewExplainer func(context.Context) (Explainer, error)
}

// Controller explains stuck pods.
type Controller struct {
	Options
	outbox       *outbox
	stuck, loops gauge
	members      map[types.UID]member
	groups       map[groupKey]*group
	// versions has what noticeEdits last saw of each pool and class.
	versions map[types.UID]string
}

// NewController returns a controller that does nothing until it is registered and its manager is elected.
func NewController(options Options) *Controller {
	return &Controller{Options: options, stuck: newGauge(podsStuck), loops: newGauge(loopNodes)}
}

// Name implements controller.Controller.
func (c *Controller) Name() string { return podcause.ControllerName }

// Register gives the controller its own connection and broadcaster: Karpenter's drops events when its queue is full.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	core, err := typedcorev1.NewForConfig(m.GetConfig())
	if err != nil {
		return err
	}
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		ctx = log.IntoContext(ctx, m.GetLogger().WithValues("controller", c.Name()))
		// The outbox does the deduplicating, so the correlator needs to remember little.
		broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{LRUCacheSize: 64}))
		broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: core.Events("")})
		c.outbox = newOutbox(broadcaster.NewRecorder(m.GetScheme(), corev1.EventSource{Component: "plumbline"}), c.Clock)
		if earlier, err := core.Events("").List(ctx, metav1.ListOptions{FieldSelector: "reason=" + apis.ReasonSchedulingExplained}); err != nil {
			log.FromContext(ctx).Error(err, "reading earlier explanations; they may be repeated")
		} else {
			c.outbox.recall(earlier.Items)
		}
		go c.outbox.run(ctx)
		c.run(ctx)
		return nil
	}))
}

func (c *Controller) run(ctx context.Context) {
	wait := func(d time.Duration, or <-chan struct{}) {
		select {
		case <-c.Clock.After(d):
		case <-or:
		case <-ctx.Done():
		}
	}
	for began := c.Clock.Now(); ctx.Err() == nil; {
		start := c.Clock.Now()
		if c.State.HasSynced() || start.Sub(began) > syncPatience {
			c.guard(ctx, func() error { return c.round(ctx) })
		}
		// Resting for as long as it worked keeps even a flood of new shapes to half a core.
		wait(max(shortestRest, min(c.Clock.Since(start), roundBudget)), nil)
		if !lo.SomeBy(lo.Values(c.groups), (*group).urgent) {
			wait(sweepInterval-shortestRest, c.PodEvents.News())
		}
	}
}

// guard turns an error or a panic into a log line and a count.
func (c *Controller) guard(ctx context.Context, work func() error) {
	var err error
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			failures.Inc()
			log.FromContext(ctx).Error(err, "explaining stuck pods")
		}
	}()
	err = work()
}

func (c *Controller) round(ctx context.Context) error {
	if err := errors.Join(c.regroup(ctx), c.noticeEdits(ctx)); err != nil {
		return err
	}
	if due := c.due(); len(due) > 0 {
		c.guard(ctx, func() error { return c.analyse(ctx, due) })
	}
	counts := map[series]int{}
	var stuck []*group
	for _, g := range c.groups {
		if g.sample = nil; g.stuck() {
			stuck = append(stuck, g)
			// The gauge feeds an alert on Karpenter, which is not to blame for another provider's nodes.
			if g.answer.Provider == "" {
				counts[series{g.answer.Cause, g.answer.NodePool}] += len(g.pods)
			}
		}
	}
	c.stuck.set(counts, c.Clock.Now())
	c.outbox.fill(stuck, c.reportLoops(ctx, stuck), c.pending)
	return nil
}

func (c *Controller) analyse(ctx context.Context, due []*group) error {
	start := c.Clock.Now()
	ctx, cancel := context.WithTimeout(ctx, roundBudget+deadline)
	defer cancel()
	explainer, err := c.NewExplainer(ctx)
	if err != nil {
		return err
	}
	for i, g := range due {
		began := c.Clock.Now()
		if i > 0 && began.Sub(start) > lo.Ternary(g.urgent() || g.answer.TooEarly, roundBudget, refreshBudget) {
			continue
		}
		observed := podcause.Observed{NodeClaim: g.nodeClaim, LaunchError: g.launchError, Failure: g.latest.Failure,
			Unmarked: g.unmarked, Alike: len(g.pods), EarlierLaunches: c.earlierLaunches(ctx, g.sample.UID)}
		answer, sound := podcause.Unknown(observed), false
		c.guard(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, deadline)
			defer cancel()
			found, err := explainer.Explain(ctx, g.sample, observed)
			if sound = err == nil; sound {
				answer = found
			}
			return err
		})
		if (!sound || answer.Unexamined) && !g.failed {
			answer.Cause = podcause.CauseNone // nothing says that the pod is stuck
		}
		g.cost = c.Clock.Since(began)
		g.accept(answer, began)
		c.rememberUnused(g)
		analysisSeconds.Observe(g.cost.Seconds())
		if !sound {
			break // the engine's caches may be half filled
		}
	}
	return nil
}
