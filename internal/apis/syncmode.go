package nodetemplate

import (
	"fmt"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// ModeAnnotation is the NodePool annotation that selects a [Mode].
const ModeAnnotation = "plumbline/template-sync"

// Mode is what a pool wants done about nodes that differ from it.
type Mode string

const (
	// Report only says that a node differs.
	Report Mode = "Report"
	// Repair puts back what was removed or changed on a node.
	Repair Mode = "Repair"
	// InPlace repairs, and applies edits of the template to existing nodes.
	InPlace Mode = "InPlace"
)

// ModeOf returns the pool's mode. With an unknown value it returns Report, and an error for the pool's owner.
func ModeOf(pool *karpv1.NodePool) (Mode, error) {
	value, set := pool.Annotations[ModeAnnotation]
	switch mode := Mode(value); {
	case !set:
		return Report, nil
	case mode == Report, mode == Repair, mode == InPlace:
		return mode, nil
	}
	return Report, fmt.Errorf("annotation %s is %.64q, which is treated as %s: write %s, %s or %s", ModeAnnotation, value, Report, Report, Repair, InPlace)
}
