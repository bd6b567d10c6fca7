package whynode

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

// describe returns an answer with the node's facts, and no reasons yet.
func describe(m *fleetNode) Answer {
	return Answer{
		Name: lo.FromPtr(m.Node).Name, NodeClaim: lo.FromPtr(m.Claim).Name, NodePool: m.label(karpv1.NodePoolLabelKey), State: m.State(), Verdict: Keep,
		InstanceType: m.label(corev1.LabelInstanceTypeStable), CapacityType: m.label(karpv1.CapacityTypeLabelKey), Zone: m.label(corev1.LabelTopologyZone),
		Price: m.price, PriceSource: m.priceSource, Waste: new(0.0), IdleCPU: m.idleCPU(), Workloads: m.workloads(),
	}
}

// answer explains one node. With inFull, it also says why the node has its type.
func (c *cluster) answer(ctx context.Context, m *fleetNode, inFull bool) (a Answer, err error) {
	a = describe(m)
	switch a.State {
	case nodecause.Unmanaged:
		a.Summary, a.Reasons = "Karpenter leaves it alone.", []nodecause.Reason{notManaged(m)}
	case nodecause.Starting:
		c.explainStart(ctx, m, &a)
	case nodecause.Deleting:
		err = c.explainDeletion(ctx, m, &a)
	default:
		err = c.explainStay(ctx, m, &a)
		a.Expiry, a.requested = m.Expiry(), m.requested()
		c.doubtReplacement(m, &a)
	}
	if err != nil {
		return a, err
	}
	if a.Price = m.price; a.State != nodecause.Unmanaged {
		a.Reasons = append(c.controllerDown(), a.Reasons...)
	}
	a.Cause = lo.FirstOr(a.Reasons, nodecause.Reason{Cause: nodecause.None}).Cause
	a.Stuck = a.Stuck || slices.ContainsFunc(a.Reasons, func(r nodecause.Reason) bool { return r.Fault })
	if a.Stuck && m.state != nil && (a.State == nodecause.Starting || a.State == nodecause.Deleting) {
		a.Waste = a.Price
	}
	if a.State != nodecause.Unmanaged {
		a.Drift, err = c.explainDrift(ctx, m)
	}
	if err == nil && inFull && m.Pool != nil && (a.State == nodecause.Running || a.State == nodecause.Drifted) {
		a.Type = c.simulation.whyThisType(m)
	}
	return a, err
}

func notManaged(m *fleetNode) nodecause.Reason {
	reason := nodecause.Reason{Cause: nodecause.NotManaged, Source: diagnose.Source{Kind: "Node", Name: m.name()}, Message: "The node has no NodeClaim, so Karpenter never removes it."}
	if m.Claim != nil {
		provider := m.Claim.Spec.NodeClassRef.Group
		if provider == apis.EKSGroup {
			provider = "EKS Auto Mode"
		}
		reason.Source, reason.Message = nodecause.OfClaim(m.Claim, "spec.nodeClassRef"), fmt.Sprintf("The node belongs to %s, which decides when it goes.", provider)
	}
	return reason
}

func (c *cluster) controllerDown() []nodecause.Reason {
	if c.Problem() == "" {
		return nil
	}
	return []nodecause.Reason{{Cause: nodecause.ControllerDown, Source: diagnose.Source{Kind: "Deployment", Name: c.Controller.Deployment},
		Message: "Karpenter is down.", Fix: running.Remedy, Fault: true}}
}

func (c *cluster) explainDeletion(ctx context.Context, m *fleetNode, a *Answer) error {
	attachments, err := snapshot.All[storagev1.VolumeAttachment](ctx, c.Snapshot)
	if err != nil {
		return snapshot.ListError("VolumeAttachments", err)
	}
	life := c.past.Find(m.Claim.Name, "")
	removal, why := m.WhyDeleting(life.Removal, life.Detail, life.Ending)
	a.Verdict, a.Removal, a.Summary = Leaving, removal, "It is being deleted. "+why
	a.Reasons = nodecause.Drain(m.Subject, c.budgets, lo.Filter(attachments, func(v *storagev1.VolumeAttachment, _ int) bool { return v.Spec.NodeName == a.Name }))
	return nil
}

// explainStay is for a node that is up, drifted or not.
func (c *cluster) explainStay(ctx context.Context, m *fleetNode, a *Answer) error {
	if err := c.simulate(ctx); err != nil {
		return err
	}
	if reason := chosenFor(m.Claim); reason != "" {
		a.Verdict, a.Summary = Leaving, fmt.Sprintf("Karpenter has chosen it for the reason %s, and deletes it once any replacement is ready.", reason)
		return nil
	}
	a.Reasons = c.blockers(m)
	if m.Pool == nil {
		a.Summary = "It stays."
		return nil
	}
	drifted, held := a.State == nodecause.Drifted, len(a.Reasons) > 0 || c.Problem() != ""
	if c.consolidationComesFirst(m, held) {
		instead, err := c.simulation.judge(ctx, m, false, false)
		if err != nil || c.consolidationMay(m, instead.verdict) {
			a.Verdict, a.Waste, a.Reasons = instead.verdict, instead.saving, nil
			a.Summary = "It has drifted, and consolidation takes it first. " + summarize(nodecause.Running, false, instead)
			return err
		}
	}
	move, err := c.simulation.judge(ctx, m, drifted, held)
	if err != nil {
		return err
	}
	move = c.byRoll(m, move)
	a.Verdict, a.Summary, a.Waste = lo.Ternary(held, Keep, move.verdict), summarize(a.State, held, move), move.saving
	a.Reasons = append(a.Reasons, move.reasons...)
	// A drift that is held up is not what the pool's owner asked for.
	a.Stuck = drifted && slices.ContainsFunc(a.Reasons, func(r nodecause.Reason) bool { return !r.Passes() && r.Cause != nodecause.Unknown })
	return nil
}

// consolidationComesFirst is for a drifted node. Karpenter tries emptiness before drift, and consolidation after it.
func (c *cluster) consolidationComesFirst(m *fleetNode, held bool) bool {
	return m.State() == nodecause.Drifted && (held || m.Empty()) && len(c.unusableBudgets()) == 0 && c.Problem() == "" && !c.rollHoldsConsolidation(m) &&
		len(nodecause.ConsolidationBlockers(m.Subject, c.budgets, c.usage[m.Pool.Name])) == 0
}

func summarize(state nodecause.State, held bool, m move) string {
	action := map[Verdict]string{Delete: "delete it, as its pods fit on other nodes", Replace: "replace it"}[m.verdict]
	if m.empty {
		action = "delete it, as it is empty"
	}
	if m.replacement != "" {
		action += " with one as cheap as " + m.replacement
	}
	opening := lo.Ternary(state == nodecause.Drifted, "It has drifted, and its replacement is held up.", "It stays.")
	switch {
	case m.verdict == Keep, m.verdict == Undecided && held:
		return opening
	case m.verdict == Undecided:
		return "Whether it stays cannot be told from here."
	case held:
		return fmt.Sprintf("%s Otherwise Karpenter would %s.", opening, action)
	}
	return fmt.Sprintf("Nothing holds it. When its turn comes, Karpenter will %s.", action)
}

func (c *cluster) explainDrift(ctx context.Context, m *fleetNode) ([]nodecause.Reason, error) {
	reasons := nodecause.Drift(ctx, c.oracle, m.Pool, c.fleet.ClassOfClaim(m.Claim), m.Claim)
	if m.State() == nodecause.Deleting {
		// It is too late to keep the node.
		for i := range reasons {
			reasons[i].Fix, reasons[i].Cost = "", ""
		}
	}
	i := slices.IndexFunc(reasons, func(r nodecause.Reason) bool { return r.Cause == nodecause.Cause(drift.PoolHash) })
	if i < 0 || m.Pool == nil {
		return reasons, nil
	}
	plan, err := fetch.Assess(ctx, c.Snapshot, nodetemplate.Subject{Pool: m.Pool, Claim: m.Claim, Node: m.Node})
	if plan.Reason != "" {
		reasons[i].Message += " It is not edited in place, because " + plan.Reason + "."
	}
	return reasons, err
}
