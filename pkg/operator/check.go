package operator

import (
	"context"

	"github.com/plumbline/plumbline/internal/controllers/check"
)

// checkConfiguration reports mistakes in NodePools and EC2NodeClasses.
func (w *wiring) checkConfiguration(context.Context) error {
	if w.settings.Gates.Explain {
		w.controllers = append(w.controllers, check.NewController(w.GetClient(), w.Clock, w.EventRecorder, w.InstanceTypesProvider,
			check.Selectors{Subnets: w.SubnetProvider, SecurityGroups: w.SecurityGroupProvider, AMIs: w.AMIProvider}))
	}
	return nil
}
