package environment

// This file has the ways in which a test can take a deployed controller down. Each needs Deployment.Run to be running,
// and returns once the API server shows the new state.

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// outage is what ails a pod's process.
type outage int

const (
	healthy outage = iota
	crashLooping
	leaderless
)

// ScaleToZero leaves the Deployment with no pod, and the Lease with no holder.
func (d *Deployment) ScaleToZero(ctx context.Context) error {
	return d.settle(ctx, healthy, 0, 0)
}

// CrashLoop ends the process and keeps its pod in CrashLoopBackOff. The Lease names that pod, and has expired.
func (d *Deployment) CrashLoop(ctx context.Context) error {
	return d.settle(ctx, crashLooping, 1, 0)
}

// ExpireLease leaves a ready pod whose process cannot take the Lease, and so does nothing. The Lease names that pod,
// and has expired.
func (d *Deployment) ExpireLease(ctx context.Context) error {
	return d.settle(ctx, leaderless, 1, 1)
}

// Recover ends any of the outages, with a new process that leads.
func (d *Deployment) Recover(ctx context.Context) error {
	return d.settle(ctx, healthy, 1, 1)
}

func (d *Deployment) settle(ctx context.Context, state outage, replicas, ready int32) error {
	object := d.env.chart.deployment.DeepCopy()
	scale := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas))
	if err := d.env.Client.Patch(ctx, object, scale); err != nil {
		return err
	}
	d.mu.Lock()
	d.kill()
	d.outage, d.retryAt = state, time.Time{}
	d.mu.Unlock()
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 5*time.Minute, true, func(ctx context.Context) (bool, error) {
		if !d.hasSettled(int(replicas)) {
			return false, nil
		}
		var current appsv1.Deployment
		err := d.env.Client.Get(ctx, client.ObjectKeyFromObject(object), &current)
		status := current.Status
		return status.ObservedGeneration == current.Generation && status.Replicas == replicas && status.ReadyReplicas == ready, err
	})
}

// hasSettled reports whether Run has acted on the outage and on the number of replicas.
func (d *Deployment) hasSettled(replicas int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case len(d.listPods()) != replicas:
		return false
	case replicas == 0:
		return d.pod == nil
	case d.outage == crashLooping:
		return !d.retryAt.IsZero()
	default:
		return d.controller != nil
	}
}
