package clustercheck

import (
	"context"
	"encoding/json"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/plugin/plan"
)

// fixCosts says how many nodes the fix for a finding in a pool or a class would replace.
type fixCosts struct {
	estimator func() (*plan.Estimator, error)
	subjects  []nodetemplate.Subject
}

// of plans the fix where it is one known edit. Where it is not, any of the object's nodes may go.
func (c fixCosts) of(ctx context.Context, kind string, object client.Object, finding check.Finding) plan.Cost {
	if replacesNothing(finding) {
		return plan.Cost{}
	}
	if merge := editFor(object, finding); merge != nil {
		if estimator, err := c.estimator(); err == nil {
			if cost, err := estimator.OfPatches(ctx, plan.Patch{Kind: kind, Name: object.GetName(), Merge: merge}); err == nil {
				return cost
			}
		}
	}
	return plan.Cost{Unknown: lo.CountBy(c.subjects, func(s nodetemplate.Subject) bool {
		goesAnyway := !s.Claim.DeletionTimestamp.IsZero() || s.Claim.StatusConditions(status.WithObservedOnly()).IsTrue(karpv1.ConditionTypeDrifted)
		return !goesAnyway && object.GetName() == lo.Ternary(kind == plan.KindPool, s.Pool.Name, apis.ClassName(s.Pool))
	})}
}

// repairCost is that of giving a node back its pool's labels and taints.
func repairCost(s nodetemplate.Subject) *plan.Cost {
	if lo.SomeBy(nodetemplate.Divergence(s), nodetemplate.Difference.Evicts) {
		return &plan.Cost{Replace: 1}
	}
	return &plan.Cost{}
}

// replacesNothing is true where every way to make the fix leaves alone what drift compares.
func replacesNothing(finding check.Finding) bool {
	switch finding.Code {
	case check.Budget, check.Limit:
		return true
	case check.TermMatchesNothing:
		// A subnet term that matches nothing can only come to add subnets. A new security group or image does drift.
		return strings.HasPrefix(finding.Field, "spec."+string(check.Subnets))
	case check.Annotation:
		return finding.Field == "metadata.annotations["+apis.IgnoreChecksAnnotation+"]"
	}
	return false
}

// editFor returns a merge patch that drifts the same nodes as the fix does, or nil.
func editFor(object client.Object, finding check.Finding) []byte {
	// Both fields are in the class's hash, so one change of them costs the same as any other.
	if class, ok := object.(*awsv1.EC2NodeClass); ok && (finding.Field == "spec.userData" || finding.Field == "spec.kubelet") {
		return lo.Must(json.Marshal(map[string]any{"spec": map[string]string{"userData": lo.FromPtr(class.Spec.UserData) + "\n# changed"}}))
	}
	patch, err := jsonpatch.DecodePatch([]byte(finding.Patch))
	if err != nil {
		return nil
	}
	before := lo.Must(json.Marshal(object))
	after, err := patch.Apply(before)
	if err != nil {
		return nil
	}
	return lo.Must(jsonpatch.CreateMergePatch(before, after))
}
