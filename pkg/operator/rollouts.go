package operator

import (
	"github.com/awslabs/operatorpkg/controller"
	coredisruption "sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/plumbline/plumbline/internal/controller/check"
	"github.com/plumbline/plumbline/internal/controller/rollout"
	"github.com/plumbline/plumbline/internal/upstream"
)

// withRollouts paces the drift of pools that opt in, and keeps consolidation out of their rolls.
func withRollouts(p parts, d disrupting, methods []coredisruption.Method) ([]coredisruption.Method, []controller.Controller, error) {
	from := rollout.Sources{
		Sources: d.Sources, Queue: d.queue, Client: p.GetClient(), Live: p.GetAPIReader(), Indexer: p.GetFieldIndexer(),
		StartRound: p.simulationRound(), BeforeExit: rollout.BeforeExit,
	}
	rolls := rollout.NewRolls(from)
	methods, err := rolls.Wrap(methods)
	controllers := []controller.Controller{rollout.NewController(rolls), rollout.NewAgeController(p.GetClient(), p.Clock)}
	if !p.Gates.Explain {
		controllers = append(controllers, check.NewOptInController(p.EventRecorder))
	}
	return methods, controllers, err
}

// wakingRolls lets a roll wake the disruption controller.
func wakingRolls(_ parts, controllers []controller.Controller) ([]controller.Controller, error) {
	rolls, err := upstream.Find[*rollout.Controller](controllers)
	if err != nil {
		return nil, err
	}
	return upstream.Replace(controllers, func(stock *coredisruption.Controller) controller.Controller { return rolls.Waking(stock) })
}
