package operator

import (
	"github.com/awslabs/operatorpkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"

	"github.com/plumbline/plumbline/internal/controller/intercept/driftshield"
	"github.com/plumbline/plumbline/internal/controller/intercept/registration"
	"github.com/plumbline/plumbline/internal/controller/templatesync"
	"github.com/plumbline/plumbline/internal/upstream"
)

// completingRegistrations adds the pool's missing taints to the patch that registers a node, and holds back
// a disruption that counts on a node that has just been edited.
func completingRegistrations(inner client.Client, b base) client.Client {
	return b.interlock.Decorate(registration.Decorate(inner, b.EventRecorder))
}

// templateSync adds the controllers for running nodes, and shields their edits from upstream's drift check.
func templateSync(p parts, controllers []controller.Controller) ([]controller.Controller, error) {
	controllers, err := upstream.Replace(controllers, func(drift *disruption.Controller) controller.Controller { return driftshield.Wrap(drift) })
	return append(controllers,
		templatesync.NewController(p.Clock, p.GetClient(), p.cloud.whole, p.EventRecorder, p.cluster.state, p.interlock),
		templatesync.NewModeController(p.EventRecorder)), err
}
