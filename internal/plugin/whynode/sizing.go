package whynode

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/holds"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// poolTypes is one pool's instance types.
type poolTypes struct {
	pool *karpv1.NodePool
	// all are the class's types, and are empty if it has none that can be known.
	all    []*cloudprovider.InstanceType
	byName map[string]*cloudprovider.InstanceType
	// allowedRivals is by a node's offering and where a new one may be.
	allowedRivals map[string][]*cloudprovider.InstanceType
}

// A typeFilter is one constraint on the type of a node.
type typeFilter struct {
	// reason.Message is the subject of a sentence that goes on "rules out ...".
	reason nodecause.Reason
	admits func(*cloudprovider.InstanceType) bool
}

// applyFilters blames each type on the first filter that stops it, and returns those that pass them all.
func applyFilters(types []*cloudprovider.InstanceType, filters []typeFilter) (passed []*cloudprovider.InstanceType, reasons []nodecause.Reason) {
	for _, s := range filters {
		var stopped []*cloudprovider.InstanceType
		if types, stopped = lo.FilterReject(types, func(t *cloudprovider.InstanceType, _ int) bool { return s.admits(t) }); len(stopped) > 0 {
			s.reason.Message += fmt.Sprintf(" rules out %s, such as %s.", text.Count(len(stopped), "cheaper or smaller type"), stopped[0].Name)
			reasons = append(reasons, s.reason)
		}
	}
	return types, reasons
}

// rivals are the types that cost less than a node where a new one may be, cheapest first, and then, where either has
// no price, those that are smaller.
func (m *poolTypes) rivals(node *fleetNode, where scheduling.Requirements) []*cloudprovider.InstanceType {
	own := m.byName[node.label(corev1.LabelInstanceTypeStable)]
	if own == nil {
		return nil
	}
	ceiling, _ := own.OfferingPrice(node.label(corev1.LabelTopologyZone), node.label(karpv1.CapacityTypeLabelKey))
	priceOf := lo.SliceToMap(m.all, func(t *cloudprovider.InstanceType) (*cloudprovider.InstanceType, float64) {
		return t, rivalPrice(t, where)
	})
	rivals := lo.Filter(m.all, func(t *cloudprovider.InstanceType, _ int) bool {
		if instancetypes.IsPrice(priceOf[t]) && instancetypes.IsPrice(ceiling) {
			return priceOf[t] < ceiling
		}
		return t.Capacity.Cpu().Cmp(*own.Capacity.Cpu()) < 0 && t.Capacity.Memory().Cmp(*own.Capacity.Memory()) <= 0
	})
	slices.SortFunc(rivals, func(a, b *cloudprovider.InstanceType) int {
		return cmp.Or(cmp.Compare(priceOf[a], priceOf[b]), cmp.Compare(a.Name, b.Name))
	})
	return rivals
}

// rivalPrice is what a launch may cost or, for a type that cannot be had there now, what it would be if it could.
func rivalPrice(t *cloudprovider.InstanceType, where scheduling.Requirements) float64 {
	if price := holds.LaunchPrice(t, where); price < math.MaxFloat64 {
		return price
	}
	return lo.Filter(t.Offerings, func(o *cloudprovider.Offering, _ int) bool { return o.Price > 0 }).WorstLaunchPrice(where)
}

// placeOf keeps the requirements that a price turns on.
func placeOf(requirements scheduling.Requirements) scheduling.Requirements {
	return lo.PickByKeys(requirements, []string{corev1.LabelTopologyZone, awsv1.LabelTopologyZoneID, karpv1.CapacityTypeLabelKey})
}

func (m *poolTypes) filters() []typeFilter {
	var filters []typeFilter
	for i, r := range m.pool.Spec.Template.Spec.Requirements {
		field := fmt.Sprintf("spec.template.spec.requirements[%d]", i)
		filters = append(filters, typeFilter{nodecause.Reason{Cause: nodecause.PoolRequirement, Source: nodecause.OfPool(m.pool, field),
			Message: fmt.Sprintf("%s of NodePool %s, %s,", field, m.pool.Name, nodecause.Requirement(r))}, anyOf(scheduling.NewNodeSelectorRequirementsWithMinValues(r))})
	}
	return append(filters, typeFilter{nodecause.Reason{Cause: nodecause.PoolRequirement, Source: nodecause.OfPool(m.pool, "spec.template.metadata.labels"),
		Message: "A label of NodePool " + m.pool.Name}, anyOf(apis.Requirements(m.pool))})
}

// supplyFilters stop what Karpenter avoids for now, and then what EC2 does not offer.
func (s *simulation) supplyFilters(pool *poolTypes) []typeFilter {
	requirements := apis.Requirements(pool.pool)
	unless := func(avoided func(*cloudprovider.Offering) bool) func(*cloudprovider.InstanceType) bool {
		return func(t *cloudprovider.InstanceType) bool {
			return t.Offerings.Available().HasCompatible(requirements) || !slices.ContainsFunc(t.Offerings.Compatible(requirements), avoided)
		}
	}
	return []typeFilter{
		{notOffered(pool, "A shortage at EC2, which Karpenter waits out for three minutes at a time,"), unless(s.Refused)},
		{notOffered(pool, "A stop of every launch in a zone, as for a zonal shift or a full subnet,"), unless(s.InClosedZone)},
		{notOffered(pool, "What EC2 offers for this class, in the pool's zones,"), func(t *cloudprovider.InstanceType) bool { return t.Offerings.Available().HasCompatible(requirements) }},
	}
}

func notOffered(pool *poolTypes, subject string) nodecause.Reason {
	return nodecause.Reason{Cause: nodecause.NotOffered, Source: nodecause.OfPool(pool.pool, "spec.template.spec.nodeClassRef"), Message: subject}
}

func anyOf(alternatives ...scheduling.Requirements) func(*cloudprovider.InstanceType) bool {
	return func(t *cloudprovider.InstanceType) bool {
		return slices.ContainsFunc(alternatives, func(r scheduling.Requirements) bool { return t.Requirements.Intersects(r) == nil })
	}
}

// podFilters are the pods' selectors, and then their requests together with those of the node's DaemonSets.
func podFilters(pods []*corev1.Pod, daemons corev1.ResourceList) []typeFilter {
	var filters []typeFilter
	selecting := func(pod *corev1.Pod, field string, alternatives ...scheduling.Requirements) {
		filters = append(filters, typeFilter{nodecause.Reason{Cause: nodecause.PodConstraint, Source: nodecause.OfPod(pod, field), Message: fmt.Sprintf("%s of pod %s/%s", field, pod.Namespace, pod.Name)}, anyOf(alternatives...)})
	}
	for _, pod := range pods {
		for _, key := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
			selecting(pod, "spec.nodeSelector["+key+"]", scheduling.NewLabelRequirements(map[string]string{key: pod.Spec.NodeSelector[key]}))
		}
		if terms := podspec.RequiredTerms(pod); len(terms) > 0 {
			selecting(pod, "spec.affinity.nodeAffinity", lo.Map(terms, func(term corev1.NodeSelectorTerm, _ int) scheduling.Requirements {
				return scheduling.NewNodeSelectorRequirements(term.DeepCopy().MatchExpressions...)
			})...)
		}
	}
	// Of equal requests, every answer names the same pod.
	pods = slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int { return cmp.Compare(a.Namespace+"/"+a.Name, b.Namespace+"/"+b.Name) })
	each := lo.Map(pods, func(pod *corev1.Pod, _ int) corev1.ResourceList { return resources.RequestsForPods(pod) })
	total := resources.Merge(append(slices.Clip(each), daemons)...)
	for _, name := range slices.Sorted(maps.Keys(total)) {
		needed := total[name]
		reason := nodecause.Reason{Cause: nodecause.Requests, Message: fmt.Sprintf("A total %s request of %s", name, &needed)}
		if name == corev1.ResourcePods {
			reason.Message = fmt.Sprintf("The need to hold %s pods", &needed)
		} else if !resources.IsZero(daemons[name]) {
			reason.Message += " with DaemonSets"
		}
		if most, i := lo.MaxIndexBy(each, func(a, b corev1.ResourceList) bool { return new(a[name]).Cmp(b[name]) > 0 }); name != corev1.ResourcePods && !resources.IsZero(most[name]) {
			reason.Source = nodecause.OfPod(pods[i], fmt.Sprintf("spec.containers[].resources.requests[%s]", name))
			reason.Message += fmt.Sprintf(" (pod %s/%s requests %s)", pods[i].Namespace, pods[i].Name, new(most[name]))
		}
		filters = append(filters, typeFilter{reason, func(t *cloudprovider.InstanceType) bool { return needed.Cmp(t.Allocatable()[name]) <= 0 }})
	}
	return filters
}

// allowed is the rivals that the pool's requirements allow.
func (m *poolTypes) allowed(node *fleetNode, where scheduling.Requirements) []*cloudprovider.InstanceType {
	key := fmt.Sprint(lo.Map([]string{corev1.LabelInstanceTypeStable, corev1.LabelTopologyZone, karpv1.CapacityTypeLabelKey}, func(key string, _ int) string { return node.label(key) }), where)
	if !lo.HasKey(m.allowedRivals, key) {
		m.allowedRivals[key], _ = applyFilters(m.rivals(node, where), m.filters())
	}
	return m.allowedRivals[key]
}

// noCheaperType says why nothing cheaper holds the pods that Karpenter would put on one new node.
// If a smaller type with no list price would hold them, it also returns that one's name.
func (s *simulation) noCheaperType(m *fleetNode, claim *scheduler.NodeClaim) (reason nodecause.Reason, unpriced string) {
	pool, pods, where := s.byPool[claim.NodePoolName], claim.Pods, placeOf(claim.Requirements)
	own, daemons := m.label(corev1.LabelInstanceTypeStable), m.state.DaemonSetRequests()
	rivals, _ := applyFilters(pool.allowed(m, where), s.supplyFilters(pool))
	passed, blamed := applyFilters(rivals, podFilters(pods, daemons))
	if smaller, found := lo.Find(passed, func(t *cloudprovider.InstanceType) bool {
		return holds.LaunchPrice(t, where) < math.MaxFloat64 && !instancetypes.IsPrice(holds.LaunchPrice(t, where))
	}); found {
		return reason, smaller.Name
	}
	reason = nodecause.Reason{Cause: nodecause.NoCheaperType, Source: nodecause.OfPool(pool.pool, "spec.template.spec.requirements"),
		Message: fmt.Sprintf("The other nodes cannot take %s, and no type that NodePool %s can launch would hold them for less than %s.", nodecause.PodNames(pods), pool.pool.Name, own)}
	if last := lo.LastOrEmpty(blamed); len(passed) == 0 && last.Cause == nodecause.Requests {
		reason.Source, reason.Message = cmp.Or(last.Source, reason.Source), reason.Message+" "+last.Message
	}
	return reason, ""
}

// whyThisType goes by the pods that run there now.
func (s *simulation) whyThisType(m *fleetNode) []nodecause.Reason {
	pool, own := s.byPool[m.Pool.Name], m.label(corev1.LabelInstanceTypeStable)
	if pool.byName[own] == nil || m.state == nil {
		return []nodecause.Reason{{Cause: nodecause.Unknown, Source: nodecause.OfClaim(m.Claim, ""), Message: own + " is not in the catalogue; see --instance-types."}}
	}
	pods := lo.Filter(m.Pods, func(pod *corev1.Pod, _ int) bool { return podutils.IsReschedulable(pod) })
	rivals := pool.rivals(m, placeOf(scheduling.NewLabelRequirements(m.Claim.Labels)))
	passed, reasons := applyFilters(rivals, slices.Concat(pool.filters(), s.supplyFilters(pool), podFilters(pods, m.state.DaemonSetRequests())))
	if len(passed) == 0 {
		return reasons
	}
	launch := nodecause.Reason{Cause: nodecause.SizedAtLaunch, Source: nodecause.OfClaim(m.Claim, "spec.resources.requests"),
		Message: fmt.Sprintf("%s would hold today's pods, such as %s. ", text.Count(len(passed), "cheaper or smaller type"), passed[0].Name)}
	if scheduling.NewNodeSelectorRequirementsWithMinValues(m.Claim.Spec.Requirements...).Get(corev1.LabelInstanceTypeStable).Has(passed[0].Name) {
		launch.Field = "spec.requirements"
		launch.Message += "The claim allowed that one too. EC2 chose, by the prices and the capacity of the moment."
	} else {
		asked := m.Claim.Spec.Resources.Requests
		launch.Message += fmt.Sprintf("The claim was made for the pods and the pool of its day, which asked for %s.", strings.Join(lo.Map(slices.Sorted(maps.Keys(asked)),
			func(name corev1.ResourceName, _ int) string { return fmt.Sprintf("%s of %s", new(asked[name]), name) }), ", "))
	}
	return append(reasons, launch)
}
