package provisioner

// Upstream's provisioner waits for a batch, schedules it and makes the claims in one call, and its batcher is private.
// The first thing that it reads after the wait is the pending pods. So its client can end the call there, before anything
// is decided. TestPackingTakesOverOnlyWhileAPoolOptsIn, in test/fastpath, fails when that stops working.

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var errStopped = errors.New("the batch is for the launcher")

// batchEnd is the end of one wait for pods.
type batchEnd struct {
	stop           func(context.Context) bool
	asked, stopped bool
}

type (
	batchKey    struct{}
	listenerKey struct{}
)

func (b *batchEnd) into(ctx context.Context) context.Context {
	return context.WithValue(ctx, batchKey{}, b)
}

// Overhearing returns a context in which [Client] shows the listener each pod that is listed.
func Overhearing(ctx context.Context, listener func(*corev1.Pod)) context.Context {
	return context.WithValue(ctx, listenerKey{}, listener)
}

// Client is for upstream's provisioner. It changes nothing for any caller but a [Controller] and its [Launcher].
type Client struct{ client.Client }

// List implements [client.Reader].
func (c Client) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	pods, isPods := list.(*corev1.PodList)
	if !isPods {
		return c.Client.List(ctx, list, opts...)
	}
	if batch, waited := ctx.Value(batchKey{}).(*batchEnd); waited && !batch.asked {
		if batch.asked, batch.stopped = true, batch.stop(ctx); batch.stopped {
			return errStopped
		}
	}
	err := c.Client.List(ctx, list, opts...)
	if listener, overheard := ctx.Value(listenerKey{}).(func(*corev1.Pod)); overheard {
		for i := range pods.Items {
			listener(&pods.Items[i])
		}
	}
	return err
}
