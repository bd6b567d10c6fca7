package check

import (
	"fmt"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	allowance "github.com/plumbline/plumbline/internal/diagnose/budgets"
	"github.com/plumbline/plumbline/internal/nodetemplate"
)

// The checks of rollouts.
const (
	MaxAge        Code = "MaxAge"
	LeftoverTaint Code = "LeftoverTaint"
)

var rolloutRule = rule{pool: maxAge, node: leftoverTaint, docs: docs{
	MaxAge:        "A pool's nodes expire before its max-age can replace them, or that age is so short that the pool never rests",
	LeftoverTaint: "A node has the taint of a roll that has ended",
}}

const (
	// replacementTime is a guess at how long a node takes to be launched, and another to be drained.
	replacementTime = 5 * time.Minute
	// restfulAge is about how long the default budget takes to replace a pool once.
	restfulAge = time.Hour
)

func maxAge(p *poolPass) []Finding {
	age, _ := apis.MaxAgeOf(p.pool)
	if age == 0 {
		return nil
	}
	field, pace := annotationField(apis.MaxAgeAnnotation), paceOf(p.pool)
	finding := Finding{Severity: Note, Code: MaxAge, Field: field}
	says := fmt.Sprintf("Annotation %s is %s", apis.MaxAgeAnnotation, spell(age))
	expiry := p.pool.Spec.Template.Spec.ExpireAfter.Duration
	switch {
	case expiry != nil && *expiry <= age:
		finding.Severity = Error
		finding.Problem = fmt.Sprintf("%s, and spec.template.spec.expireAfter is %s, so nodes expire first: with no regard to budgets, and with no replacement launched beforehand.", says, spell(*expiry))
	case expiry != nil && *expiry-age < pace.closed+pace.roll:
		finding.Problem = fmt.Sprintf("%s, and spec.template.spec.expireAfter is %s. The pool's budgets can hold a drifted node for longer than the %s between them, and then it expires first.",
			says, spell(*expiry), spell(*expiry-age))
	case age < max(restfulAge, pace.roll):
		finding.Problem = says + ". That is about as long as the pool's budgets take to replace all of its nodes, or less, so it may never rest."
		finding.Fix = "Write a longer time, such as 720h."
		return []Finding{finding}
	default:
		return nil
	}
	finding.Fix = "Lower the age, or raise expireAfter, which replaces every node."
	if lower := (*expiry - max(*expiry/10, pace.closed+pace.roll)).Truncate(time.Hour); lower >= max(restfulAge, pace.roll) {
		finding.Fix, finding.Patch = fmt.Sprintf("Write %s. Nodes that are older then drift at once. To raise expireAfter instead would replace every node.", spell(lower)), patch(set(field, spell(lower)))
	}
	return []Finding{finding}
}

// pace is how long a pool's budgets can keep a drifted node waiting: for a window, and then for all the other nodes.
type pace struct{ closed, roll time.Duration }

// paceOf follows the budgets through their next windows. Budgets that never open are the check Budget's to report.
func paceOf(pool *karpv1.NodePool) (p pace) {
	const windows = 64
	nodes := max(int(lo.FromPtr(pool.Status.Nodes)), 1)
	for i, at := 0, calendarStart; i < windows && !at.IsZero(); i++ {
		allowed := allowance.Allowed(pool, nodes, karpv1.DisruptionReasonDrifted, at)
		if allowed.Closed() {
			p.closed, at = max(p.closed, allowed.Opens.Sub(at)), allowed.Opens
			continue
		}
		p.roll, at = max(p.roll, time.Duration((nodes+allowed.Nodes-1)/allowed.Nodes)*replacementTime), allowed.Closes
	}
	return p
}

// leftoverTaint is for a controller that was killed, and followed by one that does not know the taint.
func leftoverTaint(subject nodetemplate.Subject) []Finding {
	if subject.Node == nil || !apis.HasDriftedTaint(subject.Node) || apis.Holds(subject.Claim, karpv1.ConditionTypeDrifted) {
		return nil
	}
	return []Finding{{
		Severity: Error, Code: LeftoverTaint, Field: "spec.taints",
		Problem: fmt.Sprintf("The node has the taint %s, but has not drifted. Karpenter counts none of its free room.", apis.DriftedTaint.ToString()),
		Fix:     "Remove it from all nodes: " + apis.UntaintCommand,
	}}
}
