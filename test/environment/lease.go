package environment

// This file writes the Lease as the controller would in a pod. A local process cannot: it signs with the machine's name.

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/applyconfigurations/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// LeaseName is the Lease in ControllerNamespace that names the leader.
	LeaseName = "karpenter-leader-election"

	leaseSeconds = 15
	renewPeriod  = 2 * time.Second
	// longExpired is the age that a Lease is given in place of waiting for it to run out.
	longExpired = 10 * time.Minute
)

// holdLease signs the Lease in a pod's name, and renews it for as long as the pod's process runs.
func (e *Environment) holdLease(ctx context.Context, pod *corev1.Pod, controller *Controller) error {
	renew := func(ctx context.Context) error {
		e.leaseMu.Lock()
		defer e.leaseMu.Unlock()
		if controller.Exited() {
			return nil
		}
		return e.writeLease(ctx, holder(pod), leaseSeconds, time.Now())
	}
	go func() {
		for !controller.Exited() {
			time.Sleep(renewPeriod)
			_ = renew(context.WithoutCancel(ctx)) // The API server may be restarting, and the next turn tries again.
		}
	}()
	return renew(ctx)
}

// expireLease leaves the Lease as a leader does that died long ago. The pod's process must not be holding it.
func (e *Environment) expireLease(ctx context.Context, pod *corev1.Pod) error {
	e.leaseMu.Lock()
	defer e.leaseMu.Unlock()
	return e.writeLease(ctx, holder(pod), leaseSeconds, time.Now().Add(-longExpired))
}

// releaseLease leaves the Lease as a leader does that was asked to stop: with no holder.
func (e *Environment) releaseLease(ctx context.Context) error {
	e.leaseMu.Lock()
	defer e.leaseMu.Unlock()
	return e.writeLease(ctx, "", 1, time.Now())
}

func holder(pod *corev1.Pod) string { return pod.Name + "_" + string(pod.UID) }

func (e *Environment) writeLease(ctx context.Context, holder string, seconds int32, renewed time.Time) error {
	lease := coordinationv1.Lease(LeaseName, ControllerNamespace).WithSpec(coordinationv1.LeaseSpec().
		WithHolderIdentity(holder).WithLeaseDurationSeconds(seconds).WithRenewTime(metav1.NewMicroTime(renewed)))
	return e.Client.Apply(ctx, lease, client.FieldOwner("sandbox"), client.ForceOwnership)
}
