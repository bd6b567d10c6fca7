package plan

import (
	"context"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

// A comparison is a scenario played to its end, beside the cluster played without it. What happens in both is not
// charged to the change.
type comparison struct {
	*scenario
	cluster Cluster
	// input is the part of the change that is not to pools and classes, and scale the factor of that drill.
	input played
	scale float64
	// verdicts are the judge's, in the order of the claims. changed are the objects that the plan lists.
	verdicts []Node
	changed  []diagnose.Object
	// best is the pools and classes as the rehearsal gets them.
	best configuration

	start  rehearsal.Cluster
	change rehearsal.Change
	// rolled has the pods that their workload's own edit removes.
	rolled map[types.UID]bool
	// turnedAway has the pods that an edit in place turns away, by the UID of a successor that is tried.
	turnedAway map[types.UID]*corev1.Pod

	with, without rehearsal.Outcome
	typesByPool   map[string][]*cloudprovider.InstanceType
}

// playToEnd adds to a plan, whose nodes have the judge's verdicts, all that follows from them.
func (s *scenario) playToEnd(ctx context.Context, cluster Cluster, input played, scale float64, p *Plan) error {
	c, err := s.newComparison(ctx, cluster, input, p.Nodes)
	if err != nil {
		return err
	}
	c.scale, c.changed = scale, lo.Map(p.Objects, func(o ObjectChange, _ int) diagnose.Object { return o.Object })
	p.Drills = c.drills()
	if c.changesNothing() {
		p.Bill = c.billAsItIs()
		return nil
	}
	if err := c.runWithCronJobs(ctx); err != nil {
		return err
	}
	if p.Nodes, err = c.nodes(ctx); err != nil {
		return err
	}
	if p.StrandedPods, err = c.stranded(ctx); err != nil {
		return err
	}
	if p.Limits, err = c.limits(ctx, p.StrandedPods); err != nil {
		return err
	}
	p.NewNodes, p.Restarts, p.Stalls, p.Restless = c.newNodes(), c.restarts(ctx, p.Nodes), c.stalls(), c.restless()
	p.Bill, p.Notes = c.bill(ctx, p.Nodes), append(lo.Without(c.with.Assumed, c.without.Assumed...), p.Notes...)
	if len(p.NewNodes)+len(p.Restarts) > 0 || slices.ContainsFunc(p.Nodes, Node.goesByChange) {
		p.DurationSeconds = int(c.with.Duration.Seconds())
	}
	return nil
}

// newComparison puts the edits and the verdicts in the rehearsal's terms. An Unknown node is played as one that drifts.
func (s *scenario) newComparison(ctx context.Context, cluster Cluster, input played, verdicts []Node) (*comparison, error) {
	c := &comparison{scenario: s, cluster: cluster, input: input, verdicts: verdicts, best: s.atBest(ctx), change: input.Change,
		rolled: map[types.UID]bool{}, typesByPool: map[string][]*cloudprovider.InstanceType{}, turnedAway: map[types.UID]*corev1.Pod{},
		start: rehearsal.Cluster{Snapshot: s.snapshot, Types: cluster.InstanceTypes, Price: cluster.Price, ZoneIDTopology: s.to.ZoneIDTopology,
			Packing: s.to.Packing, Rollouts: s.to.Rollouts, Limit: cluster.Limit, Progress: cluster.Progress}}
	for _, pod := range input.removed() {
		c.rolled[pod.UID] = true
	}
	c.storeEdits()
	c.change.Drifted, c.change.Edited = map[string]bool{}, map[string]*corev1.Node{}
	var refused []*corev1.Pod
	for i, claim := range s.claims {
		c.storeVerdict(claim, verdicts[i])
		if verdicts[i].Action != Edit {
			continue
		}
		if err := s.readWorkloads(ctx); err != nil {
			return nil, err
		}
		refused = append(refused, c.editInPlace(ctx, claim)...)
	}
	c.trySuccessors(refused)
	return c, nil
}

func (c *comparison) storeEdits() {
	c.change.Pools, c.change.Classes = map[string]*karpv1.NodePool{}, map[string]*awsv1.EC2NodeClass{}
	for object := range c.edits {
		switch {
		case !c.isEdited(object):
		case object.Kind == diagnose.KindPool:
			c.change.Pools[object.Name] = c.best.pools[object.Name]
		case object.Kind == diagnose.KindClass:
			c.change.Classes[object.Name] = c.best.classes[object.Name]
		}
	}
	// A pool is Ready only while its class is.
	for name, pool := range c.best.pools {
		if c.isEdited(diagnose.Class(apis.ClassName(pool))) {
			c.change.Pools[name] = pool
		}
	}
}

// isEdited tells whether the change makes a difference to a pool or a class.
func (s *scenario) isEdited(object diagnose.Object) bool {
	e := s.edits[object]
	return e != nil && (e.created || e.deletes() || len(e.changes) > 0)
}

func (c *comparison) storeVerdict(claim *karpv1.NodeClaim, node Node) {
	marked := drift.Recorded(claim) != ""
	already := slices.ContainsFunc(node.Reasons, func(r Reason) bool { return r.Already && r.drifts() })
	if already && !marked {
		c.start.Drifted = append(c.start.Drifted, claim.Name)
	}
	drifts := slices.ContainsFunc(node.Reasons, Reason.drifts)
	switch {
	case node.Action == Delete && !node.Already:
		c.change.Removed = append(c.change.Removed, claim.Name)
	case node.Action != Delete && drifts != (marked || already):
		c.change.Drifted[claim.Name] = drifts
	}
}

func (c *comparison) changesNothing() bool {
	return !c.editsFleet() && !c.editsWorkloads() && len(c.change.Drifted)+len(c.change.Removed)+len(c.change.Edited) == 0
}

// editsFleet tells whether the change is to a pool, a class or a NodeOverlay, or deletes a node.
func (c *comparison) editsFleet() bool {
	return len(c.change.Pools)+len(c.change.Classes)+len(c.change.Removed) > 0 || c.change.Types != nil
}

// editsWorkloads tells whether the change is to a workload or a PodDisruptionBudget, or is a drill.
func (c *comparison) editsWorkloads() bool {
	return len(c.input.Rollouts)+len(c.input.DaemonSets)+len(c.input.PDBs) > 0 || c.input.LostZone != ""
}

func (c *comparison) run(ctx context.Context, recurring ...rehearsal.Rollout) (err error) {
	if err := c.readWorkloads(ctx); err != nil {
		return err
	}
	start := c.start
	start.Recurring = recurring
	c.with, c.without, err = rehearsal.Compare(ctx, start, c.change)
	return err
}

// typesAfter is what a pool can launch once the change is made, in any zone.
func (c *comparison) typesAfter(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	class := c.best.classOf(pool)
	switch {
	case class == nil:
		return nil, fmt.Errorf("NodePool %s has no EC2NodeClass", pool.Name)
	case c.change.Types != nil:
		return c.change.Types(ctx, pool, class)
	}
	return c.cluster.InstanceTypes(ctx, pool, class)
}

// The kinds under which a plan puts what a drill does. The name is the zone's, or the factor, as in "3x".
const (
	KindLostZone = "LostZone"
	KindScale    = "Scale"
)

func (c *comparison) drills() []diagnose.Object {
	var drills []diagnose.Object
	if c.change.LostZone != "" {
		drills = append(drills, diagnose.Object{Kind: KindLostZone, Name: c.change.LostZone})
	}
	if c.scale != 0 {
		drills = append(drills, diagnose.Object{Kind: KindScale, Name: fmt.Sprintf("%gx", c.scale)})
	}
	return drills
}

// poolAndClass names a pool, and its class after the change.
func (c *comparison) poolAndClass(name string) []diagnose.Object {
	objects := []diagnose.Object{diagnose.Pool(name)}
	if pool := c.after.pools[name]; pool != nil {
		objects = append(objects, diagnose.Class(apis.ClassName(pool)))
	}
	return objects
}

// firstChanged returns the first of the suspects that the change is to, or else the first of the rest.
func (c *comparison) firstChanged(suspects []diagnose.Object, rest ...diagnose.Object) diagnose.Object {
	if object, found := lo.Find(suspects, func(o diagnose.Object) bool { return slices.Contains(c.changed, o) }); found {
		return object
	}
	return lo.FirstOrEmpty(rest)
}
