package clustercheck

import (
	"context"
	"encoding/json"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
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
func (c fixCosts) of(ctx context.Context, kind string, object client.Object, finding check.Finding) diagnose.Cost {
	if replacesNothing(finding) {
		return diagnose.Cost{}
	}
	if fix, known := fixOf(diagnose.Object{Kind: kind, Name: object.GetName()}, object, finding); known {
		if estimator, err := c.estimator(); err == nil {
			if cost, err := estimator.Of(ctx, fix); err == nil {
				return cost
			}
		}
	}
	return diagnose.Cost{Unknown: lo.CountBy(c.subjects, func(s nodetemplate.Subject) bool {
		goesAnyway := !s.Claim.DeletionTimestamp.IsZero() || apis.Holds(s.Claim, karpv1.ConditionTypeDrifted)
		return !goesAnyway && object.GetName() == lo.Ternary(kind == diagnose.KindPool, s.Pool.Name, apis.ClassName(s.Pool))
	})}
}

// repairCost is that of giving a node back its pool's labels and taints.
func repairCost(s nodetemplate.Subject) *diagnose.Cost {
	if lo.SomeBy(nodetemplate.Divergence(s), nodetemplate.Difference.Evicts) {
		return &diagnose.Cost{Replace: 1}
	}
	return &diagnose.Cost{}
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

// fixOf reports false unless the finding's fix is one known edit of the object.
func fixOf(name diagnose.Object, object client.Object, finding check.Finding) (diagnose.Fix, bool) {
	if name.Kind == diagnose.KindClass && (finding.Field == "spec.userData" || finding.Field == "spec.kubelet") {
		return diagnose.Fix{Rehashes: &name}, true
	}
	patch, err := jsonpatch.DecodePatch([]byte(finding.Patch))
	if err != nil {
		return diagnose.Fix{}, false
	}
	before := lo.Must(json.Marshal(object))
	after, err := patch.Apply(before)
	if err != nil {
		return diagnose.Fix{}, false
	}
	return diagnose.Fix{Patches: []diagnose.Patch{{Object: name, Merge: lo.Must(jsonpatch.CreateMergePatch(before, after))}}}, true
}
