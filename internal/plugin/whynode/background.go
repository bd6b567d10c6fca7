package whynode

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/history"
)

// Finding is one of `check`, on the pool or its class.
type Finding struct {
	Object diagnose.Object `json:"object"`
	check.Finding
}

// ShapesNodes reports whether it is an error in a pool's requirements or labels, which choose the type of every node.
func (f Finding) ShapesNodes() bool {
	return f.Severity == check.Error && (strings.HasPrefix(f.Field, "spec.template.spec.requirements") || strings.HasPrefix(f.Field, "spec.template.metadata.labels"))
}

// addBackground adds what the pool's settings have to do with the answer. The report's nodes are still in the order of asked.
func (c *cluster) addBackground(ctx context.Context, q Question, asked []*fleetNode, said eventList, report *Report) {
	if q.Brief {
		return
	}
	for i, m := range asked {
		c.untangleBudgets(ctx, m, &report.Nodes[i])
		if q.Kind != Fleet {
			report.Nodes[i].Pool = c.whyThisPool(m)
		}
	}
	var pool *karpv1.NodePool
	switch {
	case q.Kind == NodePool:
		pool = c.pools[q.Name]
	case q.Single() && len(asked) > 0:
		pool = asked[0].Pool
	case q.Single():
		pool = c.pools[c.lifeOf(q).Pool]
	}
	if pool == nil {
		return
	}
	if report.NodePool != nil && len(asked) == 0 {
		report.NodePool.Unused = c.whyNoNodes(ctx, pool)
	}
	report.Allowed = c.permissions(q, pool, asked, said, report.Nodes)
	report.Findings = c.findings(ctx, pool, *report)
}

// permissions has one for each kind of removal. Beside a pool's or a running node's answer, only a surprise is worth telling.
func (c *cluster) permissions(q Question, pool *karpv1.NodePool, asked []*fleetNode, said eventList, answers []Answer) (all []nodecause.Permission) {
	add := func(removal nodecause.Removal, at time.Time, always bool) {
		if slices.ContainsFunc(all, func(p nodecause.Permission) bool { return p.Removal == removal }) {
			return
		}
		if p := nodecause.WhyAllowed(pool, c.usage[pool.Name].Nodes, removal, at); p != nil && (always || p.Surprising) {
			all = append(all, *p)
		}
	}
	for _, life := range c.ended(q, pool, len(asked) > 0, said) {
		add(life.Removal, life.Ended(), q.Single())
	}
	for i, m := range asked {
		chosen, _ := nodecause.RemovalOf(chosenFor(m.Claim))
		switch a := answers[i]; {
		case a.State == nodecause.Deleting:
			add(a.Removal, m.Claim.DeletionTimestamp.Time, q.Single() && !a.Stuck)
		case chosen != "":
			add(chosen, nodecause.Condition(m.Claim, karpv1.ConditionTypeDisruptionReason).LastTransitionTime.Time, q.Single())
		case a.Verdict == Delete || a.Verdict == Replace:
			next, _ := nodecause.RemovalOf(string(m.DisruptionReason()))
			add(next, c.now, false)
		}
	}
	return c.withPinning(pool, all)
}

// ended returns the lives of the nodes that the question is about, and that are gone.
func (c *cluster) ended(q Question, pool *karpv1.NodePool, exists bool, said eventList) (lives []history.Life) {
	if q.Single() && !exists {
		lives = append(lives, c.lifeOf(q))
	}
	for _, e := range said {
		life := c.past.Find(e.Annotations[apis.RemovedClaimAnnotation], "")
		if e.InvolvedObject.Kind == diagnose.KindClaim {
			life = c.past.Find(e.InvolvedObject.Name, "")
		}
		if q.Kind == NodePool && life.Pool == pool.Name && !life.Ended().IsZero() {
			lives = append(lives, life)
		}
	}
	return lives
}

// withPinning adds the other way to prevent a drift, for a class that takes each new image.
func (c *cluster) withPinning(pool *karpv1.NodePool, all []nodecause.Permission) []nodecause.Permission {
	class := c.fleet.ClassOf(pool)
	for i, p := range all {
		if p.Removal == nodecause.RemovedDrifted && class != nil && len(class.Spec.AMISelectorTerms) > 0 && strings.HasSuffix(class.Spec.AMISelectorTerms[0].Alias, "@latest") {
			all[i].Fixes = append(p.Fixes, diagnose.Fix{Text: fmt.Sprintf(
				"EC2NodeClass %s follows %s, so each new image drifts its nodes too. To choose when, pin the alias to the version that they run.", class.Name, class.Spec.AMISelectorTerms[0].Alias)})
		}
	}
	return all
}

// findings are those that bear on the report: errors where something is stuck or a pool is asked about, those that
// shape a node, and those of budgets where one holds a node or let it go.
func (c *cluster) findings(ctx context.Context, pool *karpv1.NodePool, report Report) (found []Finding) {
	errorsBear := report.NodePool != nil || slices.ContainsFunc(report.Nodes, func(a Answer) bool { return a.Stuck && a.State != nodecause.Deleting && len(a.Fixes) == 0 })
	budgetsBear := report.NodePool != nil || len(report.Allowed) > 0 || slices.ContainsFunc(report.Nodes, heldByBudget)
	add := func(object diagnose.Object, annotations map[string]string, all []check.Finding) {
		for _, f := range all {
			// A permission has said all that there is to say of the budgets as a whole.
			told := len(report.Allowed) > 0 && f.Field == "spec.disruption.budgets"
			bears := errorsBear && f.Severity == check.Error || budgetsBear && f.Code == check.Budget || len(report.Nodes) > 0 && Finding{object, f}.ShapesNodes()
			if bears && !told && !slices.Contains(check.Ignored(annotations), string(f.Code)) {
				found = append(found, Finding{object, f})
			}
		}
	}
	class := c.fleet.ClassOf(pool)
	add(diagnose.Pool(pool.Name), pool.Annotations, check.NodePool(ctx, pool, check.Facts{Class: class}))
	if class != nil && errorsBear {
		add(diagnose.Class(class.Name), class.Annotations, check.NodeClass(class, []*karpv1.NodePool{pool}, nil))
	}
	return lo.Uniq(found)
}

func heldByBudget(a Answer) bool {
	return slices.ContainsFunc(a.Reasons, func(r nodecause.Reason) bool {
		return r.Cause == nodecause.BudgetClosed || r.Cause == nodecause.BudgetInUse
	})
}
