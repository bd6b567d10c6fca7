package pod

import (
	"context"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

var fieldByCondition = map[string]string{
	awsv1.ConditionTypeSubnetsReady:              "subnetSelectorTerms",
	awsv1.ConditionTypeSecurityGroupsReady:       "securityGroupSelectorTerms",
	awsv1.ConditionTypeAMIsReady:                 "amiSelectorTerms",
	awsv1.ConditionTypeInstanceProfileReady:      "role or instanceProfile",
	awsv1.ConditionTypeCapacityReservationsReady: "capacityReservationSelectorTerms",
}

func (e *Explainer) noPools() Explanation {
	summary := "the cluster has no NodePool."
	if len(e.otherPools) > 0 {
		summary = fmt.Sprintf("Karpenter has no NodePool, and %s does not suit the pod.", otherPool(e.otherPools[0]).name)
	}
	return Explanation{Cause: CauseNodePoolNotReady, Summary: summary,
		Fixes: []diagnose.Fix{{Text: "Create a NodePool and an EC2NodeClass."}}, Waiting: WaitingWillNotHelp}
}

// notReady says why the scheduler skips the pool, and what else stands between it and the pod.
func (p *problem) notReady(ctx context.Context) Explanation {
	if e, found := p.withoutImage(ctx); found {
		return e
	}
	reason, advice, waiting := p.skipped(ctx)
	e := Explanation{Cause: CauseNodePoolNotReady, NodePool: p.pool.Name, Summary: reason.Statement + ".",
		Conflict: []Constraint{reason}, Waiting: waiting}
	if advice != "" {
		e.Fixes = []diagnose.Fix{{Text: advice}}
	}
	if p.load(ctx) {
		remaining := p.correction(ctx).except(kindObstacle, kindSpread, kindPodAffinity, kindAvoider)
		if len(p.unrecorded(p.constraints)) > 0 {
			remaining = remaining.without(remaining.onNames()...)
		}
		e.Remaining = append(e.Remaining, p.zones.cite(remaining)...)
	}
	return e
}

func (p *problem) ofPool(field, format string, args ...any) Constraint {
	return newConstraint(p.pool.object(), field, "NodePool "+p.pool.Name+fmt.Sprintf(format, args...))
}

func (p *problem) skipped(ctx context.Context) (reason Constraint, advice string, waiting Waiting) {
	ref := p.pool.Spec.Template.Spec.NodeClassRef
	const refField = "spec.template.spec.nodeClassRef"
	switch {
	case !isEC2(ref):
		return p.ofPool(refField, " names a %s in group %s, so this Karpenter does not manage it", ref.Kind, ref.Group),
			"Set nodeClassRef to group karpenter.k8s.aws and kind EC2NodeClass.", WaitingWillNotHelp
	case !p.pool.DeletionTimestamp.IsZero():
		return p.ofPool("metadata.deletionTimestamp", " is being deleted"), "Create the pool again.", WaitingWillNotHelp
	case p.pool.Spec.Replicas != nil && p.pool.healthy():
		return p.static(ctx)
	case p.pool.class == nil:
		return p.ofPool(refField, " is not Ready: its EC2NodeClass, %s, does not exist", ref.Name),
			"Create it, or correct nodeClassRef.name.", WaitingWillNotHelp
	case !p.pool.class.DeletionTimestamp.IsZero():
		return newConstraint(p.pool.classObject(), "metadata.deletionTimestamp", fmt.Sprintf(
				"EC2NodeClass %s is being deleted, and until its last node has gone NodePool %s can launch no other", ref.Name, p.pool.Name)),
			"Create a copy of the class under another name, and point the pool's nodeClassRef at it. That replaces the pool's nodes.", WaitingWillNotHelp
	case p.pool.ready():
		return p.ofPool(refField, " has no instance types: %s", quoted(p.catalog.err.Error())), "", ""
	}
	return p.failingCondition()
}

// static is for a pool with spec.replicas, for which the scheduler launches nothing.
func (p *problem) static(ctx context.Context) (reason Constraint, advice string, waiting Waiting) {
	var claims karpv1.NodeClaimList
	p.fail(p.client.List(ctx, &claims))
	wanted := *p.pool.Spec.Replicas
	has := int64(lo.CountBy(claims.Items, func(claim karpv1.NodeClaim) bool { return claim.Labels[karpv1.NodePoolLabelKey] == p.pool.Name }))
	limit, limited := p.pool.Spec.Limits[resources.Node]
	switch {
	case limited && limit.Value() <= has:
		return p.ofPool("spec.limits.nodes", " is static, and has the %s that its limit allows", text.Count(int(has), "node")),
			fmt.Sprintf("Raise its spec.limits.nodes and spec.replicas to at least %d.", has+1), WaitingHelpsIfFreed
	case has >= wanted:
		return p.ofPool("spec.replicas", " is static: it keeps %d nodes whatever is pending", wanted), "Raise its spec.replicas.", WaitingHelpsIfFreed
	case has == 0 && !options.FromContext(ctx).FeatureGates.StaticCapacity:
		return p.ofPool("spec.replicas", " is static and has none of its %s: Karpenter ignores such a pool unless the feature gate StaticCapacity is on, and by default it is off", text.Count(int(wanted), "node")),
			"See that the controller's FEATURE_GATES has StaticCapacity=true. If it does, its log says why no node is launched.", WaitingUnlikely
	}
	return p.ofPool("spec.replicas", " is static, and has only %d of its %s", has, text.Count(int(wanted), "node")),
		"Read the pool's events and the controller's log for why the rest do not launch.", WaitingMayHelp
}

// withoutImage is for a class that has no AMI for any type that its pools allow. Karpenter's validation then panics,
// so the class keeps the status that it had, which for a new one is none.
func (p *problem) withoutImage(ctx context.Context) (Explanation, bool) {
	class := p.pool.class
	if class == nil || !class.DeletionTimestamp.IsZero() || p.pool.healthy() || len(p.pool.Status.Conditions) == 0 || slices.ContainsFunc(class.Status.Conditions, func(c status.Condition) bool { return c.IsFalse() }) {
		return Explanation{}, false
	}
	statement := fmt.Sprintf("EC2NodeClass %s has no image for any type that NodePool %s allows", class.Name, p.pool.Name)
	e := Explanation{Cause: CauseAMI, NodePool: p.pool.Name, Waiting: WaitingWillNotHelp, Summary: statement + ", so it never becomes Ready.",
		Conflict: []Constraint{newConstraint(p.pool.classObject(), "spec.amiSelectorTerms", statement)},
		Fixes:    []diagnose.Fix{{Text: "Select an image for those types, of their architecture and with their GPU drivers, in the class's amiSelectorTerms."}}}
	if len(class.Status.AMIs)+len(class.Status.Subnets) == 0 {
		e.Waiting = WaitingUnlikely
		e.Summary = fmt.Sprintf("most likely %s. The class has never had a status, and Karpenter's validation panics on that before it writes one.", statement)
		e.Fixes = append(e.Fixes, diagnose.Fix{Text: "If its log shows no panic, check that Karpenter can reach EC2, SSM and IAM."})
		return e, true
	}
	allowed := p.load(ctx) && p.passes(ctx, p.constraints.only(kindPoolLabel, kindPoolRequirement))
	return e, allowed && !p.passes(ctx, p.constraints.only(kindPoolLabel, kindPoolRequirement, kindAMI))
}

func (p *problem) failingCondition() (reason Constraint, advice string, waiting Waiting) {
	own, found := failing(p.pool.Status.Conditions, karpv1.ConditionTypeNodeRegistrationHealthy)
	if !found {
		return p.ofPool("status.conditions", " is not Ready: no controller has looked at it"), "Check that Karpenter is running.", ""
	}
	condition, found := failing(p.pool.class.Status.Conditions, "")
	if own.Type != karpv1.ConditionTypeNodeClassReady || !found {
		return p.ofPool("status.conditions["+own.Type+"]", " is not Ready: %s", describeCondition(own)), "Correct what that names.", waitingOn(own)
	}
	reason = newConstraint(p.pool.classObject(), "status.conditions["+condition.Type+"]",
		fmt.Sprintf("NodePool %s is not Ready, because EC2NodeClass %s has %s", p.pool.Name, p.pool.class.Name, describeCondition(condition)))
	if broken, ok := brokenSubnetTerm(p.pool.class); ok && condition.Type == awsv1.ConditionTypeSubnetsReady && condition.IsFalse() {
		return reason, broken.text, WaitingWillNotHelp
	}
	if field, ok := fieldByCondition[condition.Type]; ok {
		return reason, "Check the class's " + field + ".", waitingOn(condition)
	}
	return reason, "Correct what that names.", waitingOn(condition)
}

// failing returns the condition at the root of an object's not being Ready. Validation fails whenever another
// condition does, and one that is False says more than one that is Unknown.
func failing(conditions []status.Condition, unrelated string) (status.Condition, bool) {
	conditions = lo.Reject(conditions, func(c status.Condition, _ int) bool { return c.IsTrue() || c.Type == unrelated })
	rank := func(c status.Condition) int {
		return lo.Ternary(c.Type == status.ConditionReady, 4, 0) + lo.Ternary(c.IsFalse(), 0, 2) + lo.Ternary(c.Type == awsv1.ConditionTypeValidationSucceeded, 1, 0)
	}
	return lo.MinBy(conditions, func(a, b status.Condition) bool { return rank(a) < rank(b) }), len(conditions) > 0
}

func describeCondition(c status.Condition) string {
	return fmt.Sprintf("%s=%s (%s)", c.Type, c.Status, quoted(lo.CoalesceOrEmpty(c.Message, c.Reason)))
}

func waitingOn(c status.Condition) Waiting {
	return lo.Ternary(c.Status == metav1.ConditionFalse, WaitingWillNotHelp, WaitingMayHelp)
}
