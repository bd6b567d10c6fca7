package plan

import (
	"cmp"
	"context"
	"maps"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
)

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
		problem := lo.Ternary(len(class.Status.Subnets) > 0, "", "SubnetSelector did not match any Subnets")
		class.Status.Conditions = []status.Condition{condition(awsv1.ConditionTypeSubnetsReady, problem), condition(status.ConditionReady, problem)}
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
	var invalid, unready string
	if err := pool.RuntimeValidate(ctx); err != nil {
		invalid = err.Error()
	}
	if class == nil || !lo.SomeBy(class.Status.Conditions, func(c status.Condition) bool { return c.Type == status.ConditionReady && c.IsTrue() }) {
		unready = "its EC2NodeClass is not Ready"
	}
	// Upstream takes a pool that lacks any of these not to be Ready.
	pool.Status.Conditions = []status.Condition{condition(karpv1.ConditionTypeValidationSucceeded, invalid),
		condition(karpv1.ConditionTypeNodeClassReady, unready), condition(status.ConditionReady, cmp.Or(invalid, unready))}
	return pool
}

// condition is true if there is no problem.
func condition(conditionType, problem string) status.Condition {
	if problem != "" {
		return status.Condition{Type: conditionType, Status: metav1.ConditionFalse, Message: problem}
	}
	return status.Condition{Type: conditionType, Status: metav1.ConditionTrue}
}
