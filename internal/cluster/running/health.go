package running

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// leaderGrace is how long after its Lease has run out a controller may be without a leader. An election takes seconds,
	// and the rest allows for a clock that is off.
	leaderGrace = 30 * time.Second
	// A container that has crashed this often, and last this recently, is in a loop even while it runs.
	loopRestarts, loopTime = 3, 5 * time.Minute
)

// Remedy is the fix for any [Controller.Problem].
const Remedy = "Give the Deployment replicas, or read its pods' events and logs to see why none of them works."

// health is what tells whether the controller is at work.
type health struct {
	deployment *appsv1.Deployment
	// replicas is nil if the pods could not be read, and lease if it could not be or is not in use.
	replicas []replica
	lease    *coordinationv1.Lease
}

// Problem says in a sentence why the controller is not at work. It returns "" if it is, or if that cannot be told.
func (c Controller) Problem(now time.Time) string {
	if cause := c.health.cause(now); cause != "" {
		return fmt.Sprintf("Karpenter is down: Deployment %s %s. Until it is back, no node is launched, replaced or removed.", c.Deployment, cause)
	}
	return ""
}

func (h health) cause(now time.Time) string {
	if h.deployment == nil {
		return ""
	}
	working := lo.Filter(h.replicas, func(r replica, _ int) bool { return r.running && !r.crashLoops(now) })
	switch status := h.deployment.Status; {
	// A controller may also run outside the cluster, as a developer's does.
	case len(h.replicas) == 0 && h.held(now):
		return ""
	case lo.FromPtrOr(h.deployment.Spec.Replicas, 1) == 0 && lo.EveryBy(working, func(r replica) bool { return r.stopping }):
		return "is scaled to 0"
	case len(working) > 0:
		return h.leaderless(now)
	case len(h.replicas) > 0:
		return h.replicas[0].whyNotWorking(now)
	// Until Kubernetes has seen a Deployment, its status says nothing.
	case status.ObservedGeneration > 0 && status.AvailableReplicas == 0 && (h.lease == nil || h.leaderless(now) != ""):
		return "has no pod that is available"
	}
	return ""
}

// held tells whether some process holds the Lease. One that is stopped gives it up.
func (h health) held(now time.Time) bool {
	spec := lo.FromPtr(h.lease).Spec
	return lo.FromPtr(spec.HolderIdentity) != "" && spec.RenewTime != nil && now.Sub(spec.RenewTime.Time) < time.Duration(lo.FromPtr(spec.LeaseDurationSeconds))*time.Second
}

func (h health) leaderless(now time.Time) string {
	if h.lease == nil {
		return ""
	}
	spec := h.lease.Spec
	if spec.RenewTime == nil || now.Sub(spec.RenewTime.Time) < time.Duration(lo.FromPtr(spec.LeaseDurationSeconds))*time.Second+leaderGrace {
		return ""
	}
	return fmt.Sprintf("has no leader, as no pod has renewed Lease %s for %s", h.lease.Name, duration.HumanDuration(now.Sub(spec.RenewTime.Time)))
}

func (r replica) crashLoops(now time.Time) bool {
	last := r.status.LastTerminationState.Terminated
	return r.status.RestartCount >= loopRestarts && last != nil && last.ExitCode != 0 && now.Sub(last.FinishedAt.Time) < loopTime &&
		last.FinishedAt.Sub(last.StartedAt.Time) < loopTime
}

func (r replica) whyNotWorking(now time.Time) string {
	switch reason := lo.FromPtr(r.status.State.Waiting).Reason; {
	case reason == "CrashLoopBackOff" || r.crashLoops(now):
		return fmt.Sprintf("is crash-looping, with %s of pod %s", text.Count(int(r.status.RestartCount), "restart"), r.pod.Name)
	case reason != "":
		return fmt.Sprintf("has no pod that runs, and %s waits with %s", r.pod.Name, reason)
	}
	return fmt.Sprintf("has no pod that runs, and %s is %s", r.pod.Name, cmp.Or(r.pod.Status.Phase, corev1.PodPending))
}

// MetricsEndpoints returns the leader's or, if it is not known, those of every pod that runs. Only the leader has prices.
func (c Controller) MetricsEndpoints() []prices.Endpoint {
	active := lo.Filter(c.health.replicas, func(r replica, _ int) bool { return r.running })
	leaders := lo.Filter(active, func(r replica, _ int) bool { return r.leads })
	return lo.Map(lo.CoalesceSliceOrEmpty(leaders, active), func(r replica, _ int) prices.Endpoint {
		const defaultPort = 8080
		port, _ := strconv.Atoi(r.Variables[portVariable])
		return prices.Endpoint{Namespace: r.pod.Namespace, Pod: r.pod.Name, Port: cmp.Or(port, defaultPort)}
	})
}

// Lease returns the one by which the controller's pods elect their leader, or nil.
func (c Controller) Lease() *coordinationv1.Lease { return c.health.lease }
