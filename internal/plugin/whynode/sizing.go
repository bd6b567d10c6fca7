package whynode

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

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

// rivals are the types with a lower list price than the named one, cheapest first, and then, where either has no list
// price, those that are smaller.
func (m *poolTypes) rivals(name string) []*cloudprovider.InstanceType {
	own := m.byName[name]
	if own == nil {
		return nil
	}
	priceOf := func(t *cloudprovider.InstanceType) float64 {
		price, listed := listPrice(t.Name)
		return lo.Ternary(listed, price, math.Inf(1))
	}
	ceiling := priceOf(own)
	rivals := lo.Filter(m.all, func(t *cloudprovider.InstanceType, _ int) bool {
		if price := priceOf(t); !math.IsInf(max(price, ceiling), 1) {
			return price < ceiling
		}
		cpu, memory := t.Capacity.Cpu().Cmp(*own.Capacity.Cpu()), t.Capacity.Memory().Cmp(*own.Capacity.Memory())
		return cpu < 0 && memory <= 0
	})
	slices.SortFunc(rivals, func(a, b *cloudprovider.InstanceType) int {
		return cmp.Or(cmp.Compare(priceOf(a), priceOf(b)), cmp.Compare(a.Name, b.Name))
	})
	return rivals
}

func (m *poolTypes) filters() []typeFilter {
	const cost = "The pool may launch types that this was meant to keep out."
	var filters []typeFilter
	for i, r := range m.pool.Spec.Template.Spec.Requirements {
		field := fmt.Sprintf("spec.template.spec.requirements[%d]", i)
		filters = append(filters, typeFilter{nodecause.Reason{Cause: nodecause.PoolRequirement, Source: nodecause.OfPool(m.pool, field), Fix: "Widen the requirement.", Cost: cost,
			Message: fmt.Sprintf("%s of NodePool %s, %s,", field, m.pool.Name, nodecause.Requirement(r))}, anyOf(scheduling.NewNodeSelectorRequirementsWithMinValues(r))})
	}
	requirements := apis.Requirements(m.pool)
	return append(filters,
		typeFilter{nodecause.Reason{Cause: nodecause.PoolRequirement, Source: nodecause.OfPool(m.pool, "spec.template.metadata.labels"), Message: "A label of NodePool " + m.pool.Name}, anyOf(requirements)},
		typeFilter{nodecause.Reason{Cause: nodecause.NotOffered, Source: nodecause.OfPool(m.pool, "spec.template.spec.nodeClassRef"), Message: "What EC2 offers for this class, in the pool's zones,"},
			func(t *cloudprovider.InstanceType) bool { return t.Offerings.Available().HasCompatible(requirements) }})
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
		filters = append(filters, typeFilter{nodecause.Reason{Cause: nodecause.PodConstraint, Source: nodecause.OfPod(pod, field), Message: fmt.Sprintf("%s of pod %s/%s", field, pod.Namespace, pod.Name),
			Fix: "If the pod can do without that, relax it in its workload's template.", Cost: "The pod may run on other hardware than it asks for."}, anyOf(alternatives...)})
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
	each := lo.Map(pods, func(pod *corev1.Pod, _ int) corev1.ResourceList { return resources.RequestsForPods(pod) })
	total := resources.Merge(append(slices.Clip(each), daemons)...)
	for _, name := range slices.Sorted(maps.Keys(total)) {
		needed := total[name]
		reason := nodecause.Reason{Cause: nodecause.Requests, Message: fmt.Sprintf("The need for %s of %s, DaemonSets included,", &needed, name),
			Fix: "Lower the requests, if the pods use less.", Cost: "The pods have less room for their peaks."}
		if most, i := lo.MaxIndexBy(each, func(a, b corev1.ResourceList) bool { return new(a[name]).Cmp(b[name]) > 0 }); name != corev1.ResourcePods && !resources.IsZero(most[name]) {
			reason.Source = nodecause.OfPod(pods[i], fmt.Sprintf("spec.containers[].resources.requests[%s]", name))
			reason.Message += fmt.Sprintf(" of which pod %s/%s requests %s,", pods[i].Namespace, pods[i].Name, new(most[name]))
		}
		filters = append(filters, typeFilter{reason, func(t *cloudprovider.InstanceType) bool { return needed.Cmp(t.Allocatable()[name]) <= 0 }})
	}
	return filters
}

// allowed is the rivals that the pool may launch.
func (m *poolTypes) allowed(name string) []*cloudprovider.InstanceType {
	if !lo.HasKey(m.allowedRivals, name) {
		m.allowedRivals[name], _ = applyFilters(m.rivals(name), m.filters())
	}
	return m.allowedRivals[name]
}

// noCheaperType says why nothing cheaper holds the pods, which Karpenter would put on one new node of the pool.
// If a smaller type with no list price would hold them, it also returns that one's name.
func (s *simulator) noCheaperType(m *fleetNode, pool *poolTypes, pods []*corev1.Pod) (reason nodecause.Reason, unpriced string) {
	own, daemons := m.label(corev1.LabelInstanceTypeStable), m.state.DaemonSetRequests()
	rivals := pool.allowed(own)
	passed, blamed := applyFilters(rivals, podFilters(pods, daemons))
	if smaller, found := lo.Find(passed, func(t *cloudprovider.InstanceType) bool { return !lo.T2(listPrice(t.Name)).B }); found {
		return reason, smaller.Name
	}
	opening := fmt.Sprintf("The other nodes cannot take %s, and no type of NodePool %s that is cheaper than %s would do.", nodecause.PodNames(pods), pool.pool.Name, own)
	switch {
	case len(rivals) == 0:
		return nodecause.Reason{Cause: nodecause.NoCheaperType, Source: nodecause.OfPool(pool.pool, "spec.template.spec.requirements"), Message: opening + " The pool allows none."}, ""
	case len(passed) > 0:
		return nodecause.Reason{Cause: nodecause.NoCheaperType, Source: nodecause.OfPool(pool.pool, ""),
			Message: fmt.Sprintf("%s %s is large enough, but not in the zone that the pods need, within the pool's limits, or beside its own DaemonSets.", opening, passed[0].Name)}, ""
	}
	for _, alike := range s.byShapes(pods) {
		if left, alone := applyFilters(rivals, podFilters(alike[:1], daemons)); len(left) == 0 && lo.SomeBy(alone, func(r nodecause.Reason) bool { return r.Kind == "Pod" }) {
			reason, _, _ = lo.FindLastIndexOf(alone, func(r nodecause.Reason) bool { return r.Kind == "Pod" })
			// A selector that leaves only types which are too small is to blame, if without it a cheaper one would do.
			filters := podFilters(alike[:1], daemons)
			if roomy, _ := applyFilters(rivals, lo.Filter(filters, func(s typeFilter, _ int) bool { return s.reason.Cause == nodecause.Requests })); len(roomy) > 0 {
				_, selectors := applyFilters(roomy, filters)
				reason = selectors[0]
			}
			reason.Cause, reason.Message = nodecause.PodPinsSize, fmt.Sprintf("%s fits on no other node, and by itself needs one as dear as %s. %s", reason.Object, own, nodecause.Sentences(alone))
			return reason, ""
		}
	}
	reason = blamed[len(blamed)-1]
	reason.Cause, reason.Message = nodecause.NoCheaperType, opening+" "+nodecause.Sentences(blamed)
	return reason, ""
}

// whyThisType goes by the pods that run there now.
func (s *simulator) whyThisType(m *fleetNode) []nodecause.Reason {
	pool, own := s.byPool[m.Pool.Name], m.label(corev1.LabelInstanceTypeStable)
	if pool.byName[own] == nil || m.state == nil {
		return []nodecause.Reason{{Cause: nodecause.Unknown, Source: nodecause.OfClaim(m.Claim, ""), Message: own + " is not in the catalogue; see --instance-types."}}
	}
	pods := lo.Filter(m.Pods, func(pod *corev1.Pod, _ int) bool { return podutils.IsReschedulable(pod) })
	passed, reasons := applyFilters(pool.rivals(own), append(pool.filters(), podFilters(pods, m.state.DaemonSetRequests())...))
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
