package pod

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// Funnel is how one pool's instance types dwindle as the constraints on a pod are applied.
type Funnel struct {
	NodePool string `json:"nodePool"`
	// Steps starts with all of the pool's types, and then has each step that ruled some out.
	Steps []Step `json:"steps"`
	// RuledOutAt is the step that left nothing. It is empty if the pool can launch a node for the pod.
	RuledOutAt string `json:"ruledOutAt,omitempty"`
}

// Step is a group of constraints, and the number of instance types left after it.
type Step struct {
	Name string `json:"name"`
	Left int    `json:"left"`
}

// StepTaints is the first step of a funnel. Taints are looked at before any instance type is.
const StepTaints = "taints"

// The other steps.
const (
	stepPool      = "pool requirements"
	stepSelectors = "pod selectors"
	stepVolumes   = "volumes"
	stepResources = "resources"
	stepSubnets   = "subnets"
	stepOfferings = "offerings"
	stepAMIs      = "AMIs"
	stepTopology  = "topology"
	stepLimits    = "limits"
	stepMinValues = "minValues"
)

var steps = []string{stepPool, stepSelectors, stepVolumes, stepResources, stepSubnets, stepOfferings, stepAMIs, stepTopology, stepLimits, stepMinValues}

// Funnels returns one funnel for each pool, in the order in which the scheduler tries them. Of a pod's ORed affinity
// terms it shows the one that gets furthest. It returns none for a pod that Karpenter ignores, that is another provider's, or
// that Explain leaves Unexamined.
func (e *Explainer) Funnels(ctx context.Context, pod *corev1.Pod) ([]Funnel, error) {
	ctx = quiet(ctx)
	q := e.newInquiry(ctx, pod)
	if _, others := q.othersPod(ctx); others {
		return nil, nil
	}
	if _, ignored := q.ignored(ctx); ignored || podutils.IsOwnedByDaemonSet(pod) {
		return nil, q.err
	}
	q.withinLimits(ctx)
	funnels, furthest := make([]Funnel, len(q.pools)), make([]int, len(q.pools))
	for n, p := range q.problems(q.pod, q.pools) {
		if q.stopped(ctx) {
			break
		}
		if funnel, reached := p.funnel(ctx); p.term == 0 || reached > furthest[n%len(q.pools)] {
			funnels[n%len(q.pools)], furthest[n%len(q.pools)] = funnel, reached
		}
	}
	if _, reached := errors.AsType[limitError](q.err); reached {
		return nil, nil
	}
	return funnels, cmp.Or(q.err, ctx.Err())
}

// funnel also returns how many steps left something.
func (p *problem) funnel(ctx context.Context) (Funnel, int) {
	f := Funnel{NodePool: p.pool.Name, Steps: []Step{{Name: "all"}}}
	end := func(name string, reached int) (Funnel, int) {
		if f.RuledOutAt = name; f.Steps[0].Left > 0 {
			f.Steps = append(f.Steps, Step{Name: name})
		}
		return f, reached
	}
	if p.pool.ready() {
		// A pool with no types is ruled out below, whatever the reason.
		types, _ := p.cluster.InstanceTypes(ctx, p.pool.NodePool)
		f.Steps[0].Left = len(types)
	}
	switch {
	case f.Steps[0].Left == 0:
		return end("readiness", 0)
	case len(p.untolerated()) > 0:
		return end(StepTaints, 0)
	case p.mismatch() > 0 || !p.load(ctx):
		return end(stepSelectors, 0)
	}
	var active constraints
	for i, step := range steps {
		applied := p.constraints.where(func(r *rule) bool { return r.step == step })
		if len(applied) == 0 {
			continue
		}
		active = append(active, applied...)
		s := p.solve(ctx, active)
		if s == nil {
			return end(step, i+1)
		}
		if len(s.machines) < f.Steps[len(f.Steps)-1].Left {
			f.Steps = append(f.Steps, Step{step, len(s.machines)})
		}
	}
	return f, len(steps) + 1
}
