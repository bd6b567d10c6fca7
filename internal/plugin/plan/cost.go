package plan

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/manifest/apply"
	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/text"
)

// Cost counts the nodes that a fix would touch. Those that go anyway are left out.
type Cost struct {
	// Replace includes the nodes that a static pool would delete.
	Replace int `json:"replace"`
	Edit    int `json:"edit"`
	Unknown int `json:"unknown"`
}

// Sentence is the cost in words, such as "This replaces 3 nodes."
func (c Cost) Sentence() string {
	switch {
	case c.Replace > 0 && c.Unknown > 0:
		return fmt.Sprintf("This replaces %s, and may replace %d more.", text.Count(c.Replace, "node"), c.Unknown)
	case c.Replace > 0:
		return fmt.Sprintf("This replaces %s.", text.Count(c.Replace, "node"))
	case c.Unknown > 0:
		return fmt.Sprintf("This may replace %s.", text.Count(c.Unknown, "node"))
	case c.Edit > 0:
		return fmt.Sprintf("This edits %s in place, and replaces none.", text.Count(c.Edit, "node"))
	}
	return "This replaces no nodes."
}

// Patch is a JSON merge patch.
type Patch struct {
	Kind, Name string
	Merge      []byte
}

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

// OfPatches is the cost of making all the patches. One for another kind than NodePool or EC2NodeClass costs nothing.
func (e *Estimator) OfPatches(ctx context.Context, patches ...Patch) (Cost, error) {
	edits := map[Object]*edit{}
	for _, patch := range patches {
		object := Object{patch.Kind, patch.Name}
		if patch.Kind != KindPool && patch.Kind != KindClass {
			continue
		}
		current := lo.CoalesceMapOrEmpty(lo.FromPtr(edits[object]).content, e.fleet.stored[object])
		if len(current) == 0 {
			return Cost{}, fmt.Errorf("the cluster has no %s", object)
		}
		patched, err := apply.Patch(current, patch.Merge)
		if err == nil {
			edits[object], err = e.fleet.admittedEdit(ctx, patched)
		}
		if err != nil {
			return Cost{}, fmt.Errorf("patching %s: %w", object, err)
		}
	}
	return e.cost(ctx, lo.Values(edits))
}

// OfObjects is the cost of storing the given *NodePools and *EC2NodeClasses, such as changed copies of the cluster's.
// They must be valid.
func (e *Estimator) OfObjects(ctx context.Context, edited ...client.Object) (Cost, error) {
	return e.cost(ctx, lo.Map(edited, func(object client.Object, _ int) *edit {
		after := snapshot.Content(object)
		var before map[string]any
		// Both sides are spelled as their Go types spell them.
		if stored := e.fleet.stored[identify(after)]; stored != nil {
			before = snapshot.Content(lo.Must(decode(stored)))
		}
		return newEdit(before, after, object)
	}))
}

func (e *Estimator) cost(ctx context.Context, edits []*edit) (Cost, error) {
	nodes, err := e.fleet.judgeUnder(ctx, e.gates, edits, e.fleet.claimsOf(edits...))
	summary := summarize(lo.Reject(nodes, func(node Node, _ int) bool { return node.Already }))
	return Cost{Replace: summary.Replace + summary.Delete, Edit: summary.Edit, Unknown: summary.Unknown}, err
}

// claimsOf returns the claims that were launched from the edited pools and classes.
func (f *fleet) claimsOf(edits ...*edit) []*karpv1.NodeClaim {
	return lo.Filter(f.claims, func(claim *karpv1.NodeClaim, _ int) bool {
		return lo.SomeBy(edits, func(e *edit) bool {
			return e.Object == Object{KindPool, poolName(claim)} || e.Object == Object{KindClass, className(claim)}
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
