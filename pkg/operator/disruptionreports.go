package operator

import (
	"github.com/awslabs/operatorpkg/controller"
	coreoperator "sigs.k8s.io/karpenter/pkg/operator"

	"github.com/plumbline/plumbline/internal/controller/disruptionreports"
	"github.com/plumbline/plumbline/internal/controller/intercept/deletions"
)

type witness = deletions.Witness

// withWitness returns the operator with a witness to the deletion of claims in its client and its recorder.
func withWitness(core coreoperator.Operator) (coreoperator.Operator, *witness) {
	w := deletions.NewWitness()
	core.Manager, core.EventRecorder = w.Manager(core.Manager), w.Recorder(core.EventRecorder)
	return core, w
}

// disruptionReports adds the controllers that say why a node has drifted, is held up or was removed.
func disruptionReports(p parts, controllers []controller.Controller) ([]controller.Controller, error) {
	return append(controllers,
		disruptionreports.NewRecordController(p.GetClient(), p.CABundle),
		disruptionreports.NewDriftController(p.GetClient(), p.Clock),
		disruptionreports.NewRemovalController(p.GetClient(), p.Clock, p.witness),
		disruptionreports.NewGauge(p.GetClient(), p.Clock, p.witness)), nil
}
