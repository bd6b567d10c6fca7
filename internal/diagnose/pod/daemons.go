package pod

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// daemons are the DaemonSet pods that a pool's nodes would run. They stay the same in every trial: otherwise dropping
// a taint or a label could bring in more overhead, and so make the problem harder.
type daemons struct {
	pods []*corev1.Pod
	// byMachine has the group of each machine in the pool's catalog.
	byMachine []*daemonGroup
}

type daemonGroup struct {
	pods     []*corev1.Pod
	requests corev1.ResourceList
}

func (e *Explainer) readDaemons(ctx context.Context) error {
	var sets appsv1.DaemonSetList
	if err := e.client.List(ctx, &sets); err != nil {
		return fmt.Errorf("listing DaemonSets: %w", err)
	}
	e.daemonSets = lo.ToSlicePtr(sets.Items)
	for _, set := range e.daemonSets {
		pod, running := podspec.ExpectedDaemonPod(set, e.cluster.State)
		if !running {
			e.applyDefaults(ctx, pod)
		}
		if err := checkPodSize(diagnose.Object{Kind: "DaemonSet", Namespace: set.Namespace, Name: set.Name}, pod); err != nil {
			e.oversizedDaemons[pod] = err
		} else if !podutils.HasDRARequirements(pod) || !options.FromContext(ctx).IgnoreDRARequests {
			e.daemons = append(e.daemons, pod)
		}
	}
	return nil
}

func (e *Explainer) daemonsOf(p *pool, c *catalog) *daemons {
	if p.daemons != nil {
		return p.daemons
	}
	p.daemons = &daemons{}
	var wants [][]scheduling.Requirements
	for _, pod := range e.daemons {
		if terms := p.termsMet(pod); len(terms) > 0 {
			p.daemons.pods, wants = append(p.daemons.pods, pod), append(wants, terms)
		}
	}
	groups := map[string]*daemonGroup{}
	runs := make([]byte, len(wants))
	for _, m := range c.machines {
		for i, terms := range wants {
			suits := slices.ContainsFunc(terms, func(term scheduling.Requirements) bool { return m.Requirements.Intersects(term) == nil })
			runs[i] = lo.Ternary[byte](suits, 1, 0)
		}
		if groups[string(runs)] == nil {
			pods := lo.Filter(p.daemons.pods, func(_ *corev1.Pod, i int) bool { return runs[i] == 1 })
			groups[string(runs)] = &daemonGroup{pods, resources.RequestsForPods(pods...)}
		}
		p.daemons.byMachine = append(p.daemons.byMachine, groups[string(runs)])
	}
	return p.daemons
}

// termsMet returns the pod's affinity terms that the pool can meet, or none if the pod does not tolerate the pool.
func (p *pool) termsMet(pod *corev1.Pod) []scheduling.Requirements {
	if !podspec.Tolerates(pod, p.Spec.Template.Spec.Taints) {
		return nil
	}
	return lo.Filter(podspec.Alternatives(pod), func(term scheduling.Requirements, _ int) bool {
		return p.offers.IsCompatible(term, scheduling.AllowUndefinedWellKnownLabels)
	})
}
