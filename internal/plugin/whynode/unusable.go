package whynode

import (
	"context"
	"fmt"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	policyv1 "k8s.io/api/policy/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

// answerOrUnknown fails only if the cluster could not be read. A bad object costs just the answers that rest on it.
func (c *cluster) answerOrUnknown(ctx context.Context, m *fleetNode, inFull bool) (Answer, error) {
	for _, bad := range c.Unusable(&karpv1.NodePool{}, &awsv1.EC2NodeClass{}) {
		if m.comesFrom(bad) {
			return unanswered(m, nodecause.Reason{Source: diagnose.Source{Kind: bad.Kind, Name: bad.Name}, Message: bad.String() + ".", Fault: true}), nil
		}
	}
	answer, err := c.answer(ctx, m, inFull)
	if err == nil || snapshot.IsReadFailure(err) {
		return answer, err
	}
	return unanswered(m, nodecause.Reason{Source: nodecause.OfClaim(m.Claim, ""), Message: fmt.Sprintf("Karpenter's own code fails on it: %v.", err)}), nil
}

func (m *fleetNode) comesFrom(object snapshot.Unusable) bool {
	if m.Claim == nil {
		return false
	}
	class := lo.FromPtr(m.Claim.Spec.NodeClassRef)
	return object.Kind == "NodePool" && object.Name == m.label(karpv1.NodePoolLabelKey) || object.Kind == class.Kind && object.Name == class.Name
}

func unanswered(m *fleetNode, why nodecause.Reason) Answer {
	why.Cause = nodecause.Unknown
	a := describe(m)
	a.Verdict, a.Summary, a.Waste = Undecided, "Whether it stays cannot be told from here.", nil
	a.Cause, a.Reasons, a.Stuck = why.Cause, []nodecause.Reason{why}, why.Fault
	return a
}

// unusableBudgets hold every node, since Karpenter reads all PodDisruptionBudgets before it picks any node to disrupt.
func (c *cluster) unusableBudgets() []nodecause.Reason {
	return lo.Map(c.Unusable(&policyv1.PodDisruptionBudget{}), func(bad snapshot.Unusable, _ int) nodecause.Reason {
		return nodecause.Reason{Cause: nodecause.PodDisruptionBudget, Source: diagnose.Source{Kind: bad.Kind, Namespace: bad.Namespace, Name: bad.Name, Field: "spec.selector"},
			Message: bad.String() + ". Until that is mended, Karpenter consolidates and replaces no node.", Fix: "Correct the selector, or delete the budget.", Fault: true}
	})
}

// leftOut names the objects that the answers had to do without.
func (c *cluster) leftOut() []string {
	return lo.Map(c.Unusable(&karpv1.NodePool{}, &awsv1.EC2NodeClass{}, &karpv1.NodeClaim{}), func(bad snapshot.Unusable, _ int) string {
		return "what turns on an object that was left out. " + bad.String()
	})
}
