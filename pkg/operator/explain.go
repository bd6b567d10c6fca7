package operator

import (
	"context"

	coreoperator "sigs.k8s.io/karpenter/pkg/operator"

	explaincontroller "github.com/plumbline/plumbline/internal/controllers/explain"
	"github.com/plumbline/plumbline/pkg/explain"
)

// explainTaps are where the explainer listens in on Karpenter.
type explainTaps struct {
	verdicts *explaincontroller.Verdicts
	refusals *explaincontroller.Refusals
}

// tapVerdicts must come before anything is given the recorder.
func (w *wiring) tapVerdicts(core *coreoperator.Operator) {
	if w.settings.Gates.Explain {
		w.taps.verdicts = explaincontroller.NewVerdicts(core.EventRecorder, core.Clock)
		core.EventRecorder = w.taps.verdicts
	}
}

// tapRefusals must come before the instance provider is built.
func (w *wiring) tapRefusals() {
	if w.settings.Gates.Explain {
		w.taps.refusals = explaincontroller.NewRefusals(w.launchAPI)
		w.launchAPI = w.taps.refusals
	}
}

func (w *wiring) explainStuckPods(context.Context) error {
	if !w.settings.Gates.Explain {
		return nil
	}
	obstacles := explaincontroller.Obstacles{
		InstanceTypes: w.InstanceTypesProvider, Prices: w.PricingProvider, Shifts: w.ZonalShiftProvider, Refusals: w.taps.refusals,
	}
	cluster := explain.Cluster{Client: w.GetClient(), State: w.cluster, InstanceTypes: w.cloudProvider.GetInstanceTypes, Obstacle: obstacles.Of, Clock: w.Clock,
		ZoneIDTopology: w.settings.Gates.ZoneIDTopology}
	w.controllers = append(w.controllers, explaincontroller.NewController(explaincontroller.Options{
		Pods: w.GetClient(), State: w.cluster, Verdicts: w.taps.verdicts, Refusals: w.taps.refusals, Clock: w.Clock,
		NewExplainer: func(ctx context.Context) (explaincontroller.Explainer, error) { return explain.New(ctx, cluster) },
	}))
	return nil
}
