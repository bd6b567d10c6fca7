package running

import (
	"slices"

	"github.com/plumbline/plumbline/internal/settings"
)

// MayRoll tells whether the controller heeds plumbline/rollout. If that is not known, the annotation is taken at its word.
func (c Controller) MayRoll() bool {
	return slices.ContainsFunc(c.PossibleGates(), func(gates settings.Gates) bool { return gates.Rollouts })
}
