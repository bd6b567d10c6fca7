package check

import (
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
)

const NodeDiverged Code = "NodeDiverged"

var nodeDivergedRule = rule{node: divergence, docs: docs{NodeDiverged: "A node lacks a label or taint that its pool declares"}}

func divergence(s nodetemplate.Subject) []Finding {
	differences := nodetemplate.Divergence(s)
	if len(differences) == 0 {
		return nil
	}
	fix := "Put them back with kubectl label or kubectl taint."
	if lo.SomeBy(differences, nodetemplate.Difference.Evicts) {
		fix = "Drain or replace the node: adding a NoExecute taint evicts pods regardless of their disruption budgets."
	} else if mode, _ := apis.SyncModeOf(s.Pool); mode == apis.Report {
		fix += fmt.Sprintf(" Plumbline puts them back itself if the NodePool is annotated %s=%s.", apis.TemplateSyncAnnotation, apis.Repair)
	}
	described := lo.Map(differences, func(d nodetemplate.Difference, _ int) string { return d.String() })
	return []Finding{{
		Severity: Error, Code: NodeDiverged, Fix: fix,
		Problem: fmt.Sprintf("It differs from NodePool %s: %s.", s.Pool.Name, strings.Join(described, "; ")),
	}}
}
