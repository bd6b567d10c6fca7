package upstream

import (
	"sigs.k8s.io/controller-runtime/pkg/manager"
	coreoperator "sigs.k8s.io/karpenter/pkg/operator"
)

// WithoutElection returns a copy of the core operator that never reports being elected.
//
// The AWS operator builds a launch template provider that cannot be replaced. Once elected, it would adopt all of the
// cluster's templates and delete those that it does not use itself, ours among them. The spec of a restart in
// test/suites/boot fails if upstream learns of the election in another way.
func WithoutElection(core *coreoperator.Operator) *coreoperator.Operator {
	hidden := *core
	hidden.Manager = neverElected{core.Manager}
	return &hidden
}

type neverElected struct{ manager.Manager }

func (neverElected) Elected() <-chan struct{} { return nil }
