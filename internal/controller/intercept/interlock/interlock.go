// Package interlock keeps a write to a Node and a disruption that counts on that Node from passing each other unseen.
//
// Karpenter simulates where a node's pods will go, then taints and drains it, and does not look again. A write between
// the simulation and the taint finds no pod on its way, and yet takes its place. So each side announces itself here,
// and whichever comes second gives way. This is in memory only: a restart also ends the simulation.
package interlock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

const (
	// stateLag is how long a write may take to reach the cluster state that Karpenter simulates on.
	stateLag = 5 * time.Second
	// successorTime is how long an evicted pod may take to get a successor. A Job's first back-off is 10 seconds.
	successorTime = 15 * time.Second
)

var (
	disruptionController = new(disruption.Controller).Name()
	errEdited            = errors.New("a node that its pods could go to has just been edited in place, so the disruption must be simulated again")
)

// Interlock is shared by the templatesync controller and the client of Karpenter's disruption controller.
type Interlock struct {
	clock clock.PassiveClock

	mu sync.Mutex
	// pass is the disruption controller's present reconcile.
	pass types.UID
	// moving are the pods of the nodes that this pass has tainted. By the next, it has nominated their destinations.
	moving []nodetemplate.Arrival
	// writes are those that this pass may not have seen.
	writes []*write
	// displaced is oldest first.
	displaced []displacement
}

type displacement struct {
	at   time.Time
	pods []nodetemplate.Arrival
}

type write struct {
	nodetemplate.Write
	// ended is zero while the request is under way.
	ended time.Time
}

// New returns an interlock.
func New(clk clock.PassiveClock) *Interlock {
	return &Interlock{clock: clk}
}

// Begin announces a write, unless it would turn away a pod whose disruption is just starting, or was judged in an
// earlier pass. If ok, call end after the write.
func (l *Interlock) Begin(w nodetemplate.Write, judgedIn types.UID) (end func(), ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if judgedIn != l.pass || slices.ContainsFunc(l.moving, w.TurnsAway) {
		return nil, false
	}
	begun := &write{Write: w}
	l.writes = append(l.writes, begun)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		begun.ended = l.clock.Now()
	}, true
}

// Pass changes each time that the disruption controller starts over. What was read before then may lack its last command.
func (l *Interlock) Pass() types.UID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pass
}

// Displace notes pods that have just lost their node.
func (l *Interlock) Displace(pods []nodetemplate.Arrival) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.displace(pods)
}

func (l *Interlock) displace(pods []nodetemplate.Arrival) {
	for len(l.displaced) > 0 && l.clock.Since(l.displaced[0].at) >= successorTime {
		l.displaced = l.displaced[1:]
	}
	if len(pods) > 0 {
		l.displaced = append(l.displaced, displacement{l.clock.Now(), pods})
	}
}

// Displaced returns pods that need a node although the cache may not show it: it has yet to see their node's taint,
// or they are gone and have no successor yet.
func (l *Interlock) Displaced() []nodetemplate.Arrival {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.displace(nil)
	return lo.FlatMap(l.displaced, func(d displacement, _ int) []nodetemplate.Arrival { return d.pods })
}

func (l *Interlock) enter(pass types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if pass == l.pass {
		return
	}
	l.displace(l.moving)
	l.pass, l.moving = pass, nil
	l.writes = slices.DeleteFunc(l.writes, func(w *write) bool { return !w.ended.IsZero() && l.clock.Since(w.ended) > stateLag })
}

// move announces a disruption, unless a write that it may not have seen turns away one of its pods.
func (l *Interlock) move(pods []nodetemplate.Arrival) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(l.writes, func(w *write) bool { return slices.ContainsFunc(pods, w.TurnsAway) }) {
		return false
	}
	l.moving = append(l.moving, pods...)
	return true
}

// Decorate returns the client to give to Karpenter's controllers. It can refuse only the patch that starts a disruption.
func (l *Interlock) Decorate(kubeClient client.Client) client.Client {
	return decorator{Client: kubeClient, interlock: l}
}

type decorator struct {
	client.Client
	interlock *Interlock
}

// List notices a new pass, which lists the NodePools before it simulates anything.
func (d decorator) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if injection.GetControllerName(ctx) == disruptionController {
		d.interlock.enter(controller.ReconcileIDFromContext(ctx))
	}
	return d.Client.List(ctx, list, options...)
}

// Patch refuses with a conflict, on which Karpenter drops the command and starts over at once.
func (d decorator) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	if node, isNode := object.(*corev1.Node); isNode && injection.GetControllerName(ctx) == disruptionController && nodetemplate.Disrupted(node) {
		pods, err := fetch.ArrivalsFrom(ctx, d.Client, node.Name)
		if err != nil {
			return err
		}
		if !d.interlock.move(pods) {
			return apierrors.NewConflict(corev1.Resource("nodes"), node.Name, errEdited)
		}
	}
	return d.Client.Patch(ctx, object, patch, options...)
}
