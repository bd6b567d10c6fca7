package plan

import (
	"context"
	"errors"
	"maps"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// sides answer whether a pool could make a node for a pod, before and after the change. Both see the nodes that stay as
// full: they count against limits, and take no pod.
func (s *scenario) sides(ctx context.Context, cluster Cluster, nodes []Node) (before, after side, err error) {
	full, inUse := state.NewCluster(s.snapshot.Clock, s.snapshot, nil), map[string]sets.Set[string]{}
	for i, claim := range s.claims {
		inUse[apis.PoolName(claim)] = inUse[apis.PoolName(claim)].Union(sets.New(claim.Labels[corev1.LabelInstanceTypeStable]))
		if !nodes[i].Action.Loses() {
			claim = claim.DeepCopy()
			claim.Status.Allocatable = nil
			full.UpdateNodeClaim(claim)
		}
	}
	open := func(workloads client.Reader, c configuration, quick bool) *podcause.Explainer {
		explainer, failure := podcause.New(ctx, podcause.Cluster{Client: newSupposed(workloads, c), State: full, ZoneIDTopology: s.to.ZoneIDTopology,
			Recording: lo.Ternary(quick, nil, cluster.Recording(ctx)), Clock: s.snapshot.Clock, Stopwatch: clock.RealClock{},
			InstanceTypes: func(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
				types, err := cluster.InstanceTypes(ctx, c.pools[pool.Name], c.classOf(pool))
				used := lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool { return quick && inUse[pool.Name].Has(it.Name) })
				return lo.CoalesceSliceOrEmpty(used, types), err
			}})
		err = errors.Join(err, failure)
		return explainer
	}
	changed := s.atBest(ctx)
	before = side{open(s.snapshot, s.today, true), open(s.snapshot, s.today, false)}
	after = side{open(s.workloads, changed, true), open(s.workloads, changed, false)}
	return before, after, err
}

// atBest is the configuration after the change, with the statuses that Karpenter would give it. Whatever only EC2 knows
// is taken to be in the pods' favour.
func (s *scenario) atBest(ctx context.Context) configuration {
	c := configuration{maps.Clone(s.after.pools), maps.Clone(s.after.classes)}
	for name, class := range c.classes {
		if e := s.edits[diagnose.Class(name)]; e.deletes() {
			delete(c.classes, name)
		} else if e != nil {
			c.classes[name] = s.classAtBest(e, class)
		}
	}
	for name, pool := range c.pools {
		if s.edits[diagnose.Pool(name)] != nil || s.edits[diagnose.Class(apis.ClassName(pool))] != nil {
			c.pools[name] = withReadiness(ctx, pool, c.classOf(pool))
		}
	}
	return c
}

func (s *scenario) classAtBest(e *edit, class *awsv1.EC2NodeClass) *awsv1.EC2NodeClass {
	o, known := s.outlookOf(class), s.knownSubnets()
	class = class.DeepCopy()
	ids := o.subnets.possible()
	if s.mayGainZones(o) {
		ids = sets.KeySet(known)
	}
	class.Status.Subnets = lo.FilterMap(sets.List(ids), func(id string, _ int) (awsv1.Subnet, bool) { return known[id], lo.HasKey(known, id) })
	// With none, the explainer takes every type to have an image.
	class.Status.AMIs = lo.Ternary(o.imagesKnown, o.images, s.listedImages(class))
	class.Status.CapacityReservations = lo.UniqBy(lo.Filter(lo.FlatMap(lo.Values(s.today.classes), func(live *awsv1.EC2NodeClass, _ int) []awsv1.CapacityReservation {
		return live.Status.CapacityReservations
	}), func(r awsv1.CapacityReservation, _ int) bool { return o.reservations.possible().Has(r.ID) }), func(r awsv1.CapacityReservation) string { return r.ID })
	if e.created || len(e.changes) > 0 {
		class.Status.Conditions = conditions(awsv1.ConditionTypeSubnetsReady, lo.Ternary(len(class.Status.Subnets) > 0, "", "SubnetSelector did not match any Subnets"))
	}
	return class
}

// mayGainZones tells whether the class may get subnets that no live class shows, in any zone.
func (s *scenario) mayGainZones(o *outlook) bool {
	_, narrows := narrowing(o.after, s.to.ZoneIDTopology)
	return (o.subnets.open && !narrows) || !sets.KeySet(s.knownSubnets()).IsSuperset(o.subnets.possible())
}

// listedImages returns nil unless the class selects only by ID, and some live class shows each of those images.
func (s *scenario) listedImages(class *awsv1.EC2NodeClass) []awsv1.AMI {
	var images []awsv1.AMI
	for _, term := range class.Spec.AMISelectorTerms {
		shown := lo.Filter(lo.FlatMap(s.settledClasses(), func(live *awsv1.EC2NodeClass, _ int) []awsv1.AMI {
			// An alias adds requirements of its own.
			return lo.Ternary(live.Alias() == nil, live.Status.AMIs, nil)
		}), func(image awsv1.AMI, _ int) bool { return image.ID == term.ID })
		if len(shown) == 0 {
			return nil
		}
		images = append(images, shown[0])
	}
	return images
}

func withReadiness(ctx context.Context, pool *karpv1.NodePool, class *awsv1.EC2NodeClass) *karpv1.NodePool {
	pool = pool.DeepCopy()
	if err := pool.RuntimeValidate(ctx); err != nil {
		pool.Status.Conditions = conditions(karpv1.ConditionTypeValidationSucceeded, err.Error())
		return pool
	}
	ready := class != nil && lo.SomeBy(class.Status.Conditions, func(c status.Condition) bool { return c.Type == status.ConditionReady && c.IsTrue() })
	pool.Status.Conditions = conditions(karpv1.ConditionTypeNodeClassReady, lo.Ternary(ready, "", "its EC2NodeClass is not Ready"))
	return pool
}

// conditions are Ready and one that it depends on. They are true if there is no problem.
func conditions(conditionType, problem string) []status.Condition {
	state := lo.Ternary(problem == "", metav1.ConditionTrue, metav1.ConditionFalse)
	return []status.Condition{{Type: conditionType, Status: state, Message: problem}, {Type: status.ConditionReady, Status: state, Message: problem}}
}

// supposed is the cluster with other pools and classes. It lists no NodeClaims: a launch that fails today says nothing of the change.
type supposed struct{ cluster, configuration client.Reader }

func newSupposed(cluster client.Reader, c configuration) supposed {
	var objects []client.Object
	for _, pool := range c.pools {
		// The scheduler passes over a static pool, yet it does make nodes that pods can move to.
		if lo.FromPtr(pool.Spec.Replicas) > 0 {
			pool = pool.DeepCopy()
			pool.Spec.Replicas, pool.Spec.Limits = nil, nil
		}
		objects = append(objects, pool)
	}
	for _, class := range c.classes {
		objects = append(objects, class)
	}
	return supposed{cluster, snapshot.Of(objects...)}
}

func (s supposed) holder(object runtime.Object) client.Reader {
	switch object.(type) {
	case *karpv1.NodePool, *karpv1.NodePoolList, *awsv1.EC2NodeClass, *awsv1.EC2NodeClassList, *karpv1.NodeClaimList:
		return s.configuration
	}
	return s.cluster
}

func (s supposed) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	return s.holder(into).Get(ctx, key, into, options...)
}

func (s supposed) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	// The explainer shares what it reads, and changes none of it.
	return s.holder(into).List(ctx, into, append([]client.ListOption{client.UnsafeDisableDeepCopy}, options...)...)
}
