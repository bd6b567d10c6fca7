package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/manifest/apply"
	"github.com/plumbline/plumbline/internal/settings"
)

// Estimator says what fixes cost. It serves any number of them from one snapshot, and is not safe for concurrent use.
type Estimator struct {
	fleet *fleet
	gates []settings.Gates
}

// NewEstimator reads pools, classes, NodeClaims and Nodes. Pods and DaemonSets are read if an edit may go in place.
func NewEstimator(ctx context.Context, view *snapshot.Snapshot, controller running.Controller) (*Estimator, error) {
	f, err := readFleet(ctx, view)
	return &Estimator{fleet: f, gates: controller.PossibleGates()}, err
}

// Of returns what a fix costs. A patch for another kind than NodePool or EC2NodeClass costs nothing.
// It fails if the API server would refuse a patch.
func (e *Estimator) Of(ctx context.Context, fix diagnose.Fix) (diagnose.Cost, error) {
	patches := fix.Patches
	if class := fix.Rehashes; class != nil {
		// Only a person can make the edit, and one change to the hash replaces the same nodes as any other.
		patches = append(slices.Clip(patches), diagnose.Patch{Object: *class, Merge: []byte(`{"spec":{"tags":{"plumbline/any-change":""}}}`)})
	}
	byObject := map[diagnose.Object]*edit{}
	for _, patch := range patches {
		if patch.Kind != diagnose.KindPool && patch.Kind != diagnose.KindClass {
			continue
		}
		current := lo.CoalesceMapOrEmpty(lo.FromPtr(byObject[patch.Object]).content, e.fleet.stored[patch.Object])
		if len(current) == 0 {
			return diagnose.Cost{}, fmt.Errorf("the cluster has no %s", patch.Object)
		}
		patched, err := apply.Patch(current, patch.Merge)
		if err == nil {
			byObject[patch.Object], err = e.fleet.admittedEdit(ctx, patched)
		}
		if err != nil {
			return diagnose.Cost{}, fmt.Errorf("patching %s: %w", patch.Object, err)
		}
	}
	edits := lo.Values(byObject)
	nodes, err := e.fleet.judgeUnder(ctx, e.gates, edits, e.fleet.claimsOf(edits...))
	summary := summarize(lo.Reject(nodes, func(node Node, _ int) bool { return node.Already }))
	return diagnose.Cost{Replace: summary.Replace + summary.Delete, Edit: summary.Edit, Unknown: summary.Unknown}, err
}

// claimsOf returns the claims that were launched from the edited pools and classes.
func (f *fleet) claimsOf(edits ...*edit) []*karpv1.NodeClaim {
	return lo.Filter(f.claims, func(claim *karpv1.NodeClaim, _ int) bool {
		return lo.SomeBy(edits, func(e *edit) bool {
			return e.Object == diagnose.Pool(apis.PoolName(claim)) || e.Object == diagnose.Class(apis.ClassNamedBy(claim.Spec.NodeClassRef))
		})
	})
}

// Swap returns a verdict for each node, were the controller exchanged for one with other features and nothing else changed.
func Swap(ctx context.Context, view *snapshot.Snapshot, from, to settings.Gates) ([]Node, error) {
	f, err := readFleet(ctx, view)
	if err != nil {
		return nil, err
	}
	return f.newScenario(from, to, nil).judge(ctx, f.claims)
}
