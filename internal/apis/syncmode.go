package apis

import (
	"fmt"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// SyncMode is what a pool wants done about nodes that differ from it.
type SyncMode string

const (
	// Report only says that a node differs.
	Report SyncMode = "Report"
	// Repair puts back what was removed or changed on a node.
	Repair SyncMode = "Repair"
	// InPlace repairs, and applies edits of the template to existing nodes.
	InPlace SyncMode = "InPlace"
)

// SyncModeOf returns the pool's mode. With an unknown value it returns Report, and an error for the pool's owner.
func SyncModeOf(pool *karpv1.NodePool) (SyncMode, error) {
	value, set := pool.Annotations[TemplateSyncAnnotation]
	switch mode := SyncMode(value); {
	case !set:
		return Report, nil
	case mode == Report, mode == Repair, mode == InPlace:
		return mode, nil
	}
	return Report, fmt.Errorf("annotation %s is %.64q, which is treated as %s: write %s, %s or %s", TemplateSyncAnnotation, value, Report, Report, Repair, InPlace)
}
