package templatesync

import (
	"context"
	"time"

	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

// bindingTime is how long after a write a pod that kube-scheduler chose for the old labels may still show up and
// be admitted. The kubelet refuses one that comes later, before it has run.
const bindingTime = 5 * time.Second

// relabelling is a recent write that changed a Node's labels.
type relabelling struct {
	at      time.Time
	why     purpose
	earlier map[string]string
	labels  []string
	// undone means that the Node has its labels back, and the claim has yet to follow.
	undone bool
}

// spareLatecomers takes a second look at each such write. No lock covers both a Node and the pods that are being
// bound to it, so one can slip in between our check and our write. It then gets its labels back.
func (c *Controller) spareLatecomers(ctx context.Context, subject *nodetemplate.Subject, remembered *memory) error {
	for len(remembered.relabelled) > 0 && c.clock.Since(remembered.relabelled[0].at) >= bindingTime {
		if err := c.spare(ctx, subject, remembered, &remembered.relabelled[0]); err != nil {
			return err
		}
		remembered.relabelled = remembered.relabelled[1:]
	}
	return nil
}

func (c *Controller) spare(ctx context.Context, subject *nodetemplate.Subject, remembered *memory, write *relabelling) error {
	now, err := fetch.WithPods(ctx, c.kubeClient, *subject)
	if err != nil {
		return err
	}
	harm, node := nodetemplate.Latecomer(now, write.earlier, write.labels)
	if harm != nil {
		refused, err := c.patchNode(ctx, subject, remembered, node, byUndo)
		if refused.harm != nil {
			c.recorder.Publish(latecomerEvent(*subject, *harm, *refused.harm))
		}
		if refused.harm != nil || err != nil {
			return err
		}
		write.undone = true
	}
	if !write.undone || write.why != byEdit {
		return nil
	}
	return c.patchClaim(ctx, subject, remembered, nodetemplate.Withdraw(*subject, write.labels...))
}

// nextLook is how long it is until the next second look, or 0 if there is none.
func (m *memory) nextLook(now time.Time) time.Duration {
	if len(m.relabelled) == 0 {
		return 0
	}
	return max(m.relabelled[0].at.Add(bindingTime).Sub(now), conflictRetry)
}
