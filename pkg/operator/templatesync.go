package operator

import (
	"context"

	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"

	"github.com/plumbline/plumbline/internal/controllers/templatejoin"
	"github.com/plumbline/plumbline/internal/controllers/templatesync"
	"github.com/plumbline/plumbline/internal/providers/taintflag"
)

// completeJoiningNodes gets the pool's taints onto a new node: through its user data, or else at its registration.
func (w *wiring) completeJoiningNodes() {
	if w.settings.Gates.TemplateSync {
		w.launchTemplates = taintflag.Decorate(w.launchTemplates, w.EventRecorder)
		w.coreClient = templatejoin.Decorate(w.coreClient, w.EventRecorder)
	}
}

// syncTemplates adds the controllers for running nodes, and shields their edits from upstream's drift check.
func (w *wiring) syncTemplates(context.Context) error {
	if !w.settings.Gates.TemplateSync {
		return nil
	}
	drift, index, err := find[*disruption.Controller](w.controllers)
	if err != nil {
		return err
	}
	w.controllers[index] = templatesync.Shield(drift)
	w.controllers = append(w.controllers,
		templatesync.NewController(w.Clock, w.GetClient(), w.cloudProvider, w.EventRecorder),
		templatesync.NewModeController(w.EventRecorder))
	return nil
}
