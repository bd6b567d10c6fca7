package pod

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// This file proposes a tainted pool for a pod that no other pool should be opened or widened for.

// lacksAccelerator reports whether the pod needs a GPU or the like, and the pool allows no type that has one.
func (p *problem) lacksAccelerator() bool {
	name := p.accelerator()
	return name != "" && lo.EveryBy(p.allowed(), func(m *machine) bool { return resources.IsZero(m.Capacity[name]) })
}

// ownPool starts from the nearest pool. It keeps the class, the startup taints, the rules of disruption, the limits,
// and every requirement that suits the pod.
func (p *problem) ownPool(ctx context.Context) (remedy, bool) {
	if fault := p.bootFault(p.pool); fault != nil && fault.Certain {
		return remedy{}, false
	}
	name := p.ownPoolName()
	requirements, s := p.ownRequirements(ctx)
	if s == nil || !p.wants.Get(karpv1.NodePoolLabelKey).Has(name) {
		return remedy{}, false
	}
	labels := map[string]string{}
	for _, key := range p.neededCustomLabels() {
		labels[key] = lo.FirstOr(s.values(key), "true")
		if !p.wants.Has(key) || ownerOfLabel(key).name != "" || p.meantKey(key) != "" || p.meantValue(key, labels[key]) != "" {
			return remedy{}, false
		}
	}
	taint, kind := corev1.Taint{Key: "dedicated", Value: name, Effect: corev1.TaintEffectNoSchedule}, "of its own"
	if accelerator := p.accelerator(); accelerator != "" {
		// The device plugins tolerate the taint that is named after their resource.
		taint.Key, taint.Value = string(accelerator), ""
		kind = "of " + text.Series(s.values(awsv1.LabelInstanceCategory), 3, "and") + " types"
	}
	template := map[string]any{"spec": p.ownNodeSpec(requirements, taint)}
	if len(labels) > 0 {
		template["metadata"] = map[string]any{"labels": labels}
	}
	r := remedy{givesUp: addsPool, worded: true, creates: []diagnose.Creation{creation("karpenter.sh/v1", diagnose.Pool(name), p.ownPoolSpec(template, s))},
		text: fmt.Sprintf("Give the pod a NodePool %s, named %s, with the taint %s.", kind, name, taint.ToString())}
	if p.isOthers(ctx) {
		// The class has the other team's role and security groups.
		r.text = fmt.Sprintf("%s, on EC2NodeClass %s or a copy.", strings.TrimSuffix(r.text, "."), p.pool.class.Name)
	}
	if !podspec.Tolerates(p.pod, []corev1.Taint{taint}) {
		toleration, _ := tolerationFor(taint)
		r.text = sentences(r.text, p.inWorkload("Add a toleration for it."))
		r.pod = func(pod *corev1.Pod) { pod.Spec.Tolerations = append(pod.Spec.Tolerations, toleration) }
	}
	return r, true
}

func (p *problem) ownNodeSpec(requirements []karpv1.NodeSelectorRequirementWithMinValues, taint corev1.Taint) map[string]any {
	source := p.pool.Spec.Template.Spec
	spec := map[string]any{"nodeClassRef": source.NodeClassRef, "requirements": requirements, "taints": []corev1.Taint{taint}}
	if len(source.StartupTaints) > 0 {
		spec["startupTaints"] = source.StartupTaints
	}
	// Its zero value is Never, which is not the API server's default.
	spec["expireAfter"] = source.ExpireAfter
	if source.TerminationGracePeriod != nil {
		spec["terminationGracePeriod"] = source.TerminationGracePeriod
	}
	return spec
}

func (p *problem) ownPoolSpec(template map[string]any, s *solution) map[string]any {
	spec := map[string]any{"template": template}
	if !reflect.ValueOf(p.pool.Spec.Disruption).IsZero() {
		spec["disruption"] = p.pool.Spec.Disruption
	}
	if len(p.pool.Spec.Limits) > 0 {
		spec["limits"] = p.ownLimits(s)
	}
	return spec
}

// ownLimits are the source's, raised where the waiting pods need more. One node is spare, for a rollout or a replacement.
func (p *problem) ownLimits(s *solution) corev1.ResourceList {
	cheapest := lo.MinBy(s.machines, func(a, b *machine) bool { return a.price() < b.price() })
	spare := int64(1)
	if len(p.pod.Spec.TopologySpreadConstraints) > 0 {
		// Pods that would share a node may need one in each zone.
		spare = int64(max(len(subnetZones(p.pool.class)), 1))
	}
	limits := corev1.ResourceList{}
	for name, limit := range p.pool.Spec.Limits {
		enough := cheapest.counted(name)
		enough.Mul(spare)
		enough.Add(p.roomForAll(&solution{s.labels, []*machine{cheapest}}, name))
		limits[name] = lo.Ternary(enough.Cmp(limit) > 0, roundedUp(name, enough), limit)
	}
	return limits
}

// ownRequirements also returns the node that such a pool would launch. That is nil if there is none.
func (p *problem) ownRequirements(ctx context.Context) ([]karpv1.NodeSelectorRequirementWithMinValues, *solution) {
	given := p.constraints.except(kindPoolLabel, kindPoolRequirement, kindMinValues, kindTaint, kindLimit)
	if !p.passes(ctx, given) {
		return nil, nil
	}
	// A custom label is the other pool's mark, and not for the new one to have.
	inherited := lo.Filter(p.constraints.only(kindPoolRequirement), func(c *constraint, _ int) bool { return karpv1.WellKnownLabels.Has(c.requirement.Key) })
	essential, rest := lo.FilterReject(inherited, func(c *constraint, _ int) bool { return slices.Contains(essentialKeys, c.requirement.Key) })
	dropped := p.correctionOf(ctx, slices.Concat(given, essential, rest))
	var narrowed []string
	for _, c := range lo.Intersect(essential, dropped) {
		// An accelerator may come with only one architecture.
		if implied := c.requirement.Key == corev1.LabelArchStable && p.accelerator() != ""; !implied && !p.selectsAgainst(ctx, c) {
			return nil, nil
		}
		narrowed = append(narrowed, c.requirement.Key)
	}
	kept := inherited.without(dropped...)
	s := p.solve(ctx, slices.Concat(given, kept))
	if s == nil {
		return nil, nil
	}
	if p.accelerator() != "" {
		narrowed = append(narrowed, awsv1.LabelInstanceCategory)
	}
	// With a list of families gone, the architecture that it implied would go too.
	if usual := architectures(p.allowed()); len(usual) == 1 && len(s.values(corev1.LabelArchStable)) > 1 {
		s = &solution{s.labels, lo.Filter(s.machines, func(m *machine, _ int) bool { return m.Requirements.Get(corev1.LabelArchStable).Has(usual[0]) })}
		narrowed = append(narrowed, corev1.LabelArchStable)
	}
	requirements := []karpv1.NodeSelectorRequirementWithMinValues{}
	for _, c := range kept {
		if !slices.Contains(narrowed, c.requirement.Key) {
			requirements = append(requirements, c.fact.(requirementFact).written)
		}
	}
	for _, key := range sorted(narrowed) {
		requirements = append(requirements, karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: corev1.NodeSelectorOpIn, Values: s.values(key)})
	}
	return requirements, s
}

// ownPoolName is one that no pool has, and that another workload's fix would not take. It is also a label's value, and so is short.
func (p *problem) ownPoolName() string {
	const longest = 50
	w := podspec.Workload(p.pod)
	base, hash := p.pod.Namespace+"-"+w.Name, sha256.Sum256([]byte(p.pod.Namespace+"/"+w.Kind+"/"+w.Name))
	base = fmt.Sprintf("%s-%x", strings.TrimRight(base[:min(len(base), longest)], "-."), hash[:2])
	// Pods that ask for a device and for nothing else can share one pool.
	if _, device, found := strings.Cut(string(p.accelerator()), "/"); found && len(p.wants) == 0 {
		base = device
	}
	name := base
	for n := 2; slices.ContainsFunc(p.pools, func(other *pool) bool { return other.Name == name }) ||
		slices.ContainsFunc(p.otherPools, func(other *karpv1.NodePool) bool { return other.Name == name }); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}

// creation writes a manifest with only what was chosen, and leaves the rest to the API server's defaults.
func creation(apiVersion string, object diagnose.Object, spec any) diagnose.Creation {
	manifest := map[string]any{"apiVersion": apiVersion, "kind": object.Kind, "metadata": map[string]string{"name": object.Name}, "spec": spec}
	return diagnose.Creation{Object: object, Manifest: lo.Must(json.Marshal(manifest))}
}
