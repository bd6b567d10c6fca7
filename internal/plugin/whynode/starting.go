package whynode

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/fixes"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// This file is about nodes that have not been initialized. It adds what their DaemonSets and their pool's other nodes show.

// An agent removes its taint as it becomes Ready. After agentDoubt that is in doubt, and after agentPatience it is a fault.
const agentDoubt, agentPatience = 30 * time.Second, 2 * time.Minute

var networkPlugins = []string{"aws-node", "cilium", "calico-node", "flannel", "weave-net", "antrea-agent", "kube-router"}

func (c *cluster) explainStart(ctx context.Context, m *fleetNode, a *Answer) {
	a.Reasons = nodecause.Startup(m.Subject)
	joined := m.Node != nil && apis.Holds(m.Claim, karpv1.ConditionTypeRegistered)
	if joined {
		c.blameAgents(ctx, m, a)
	}
	const kept = "Karpenter neither consolidates nor drifts a node that is not initialized, even an empty one"
	switch faulty, made := slices.ContainsFunc(a.Reasons, func(r nodecause.Reason) bool { return r.Fault }), c.Ago(m.Claim.CreationTimestamp.Time); {
	case joined && faulty:
		a.Summary = fmt.Sprintf("It was launched %s, and is stuck before initialization. %s, and sets no time limit but its expiry.", made, kept)
	case joined:
		a.Summary = fmt.Sprintf("It has joined, and is not initialized yet. %s.", kept)
	case faulty:
		a.Summary = fmt.Sprintf("It was asked for %s, and has failed to come up.", made)
	default:
		a.Summary = "It has not come up yet."
	}
	c.blameClass(m, a)
}

func (c *cluster) blameAgents(ctx context.Context, m *fleetNode, a *Answer) {
	agents, err := c.agentsOn(ctx, m)
	if err != nil {
		return // The reasons stand without them.
	}
	for i := range a.Reasons {
		r := &a.Reasons[i]
		switch r.Cause {
		case nodecause.NotReady:
			addStandings(m, r, lo.Filter(agents, func(each agent, _ int) bool {
				return slices.ContainsFunc(networkPlugins, func(name string) bool { return strings.Contains(each.name, name) })
			}))
		case nodecause.Resource:
			blameDevicePlugin(m, r, agents)
		}
		for j, taint := range m.Claim.Spec.StartupTaints {
			if r.Field != fmt.Sprintf("spec.startupTaints[%d]", j) {
				continue
			}
			for _, fix := range c.blameTaint(m, r, taint, agents) {
				a.Fixes = append(a.Fixes, Fix{Fix: fix, Reasons: []int{i}})
			}
		}
	}
}

// addStandings tells whether one of the agents is missing or not Ready, which is then the thing to mend.
func addStandings(m *fleetNode, r *nodecause.Reason, agents []agent) bool {
	facts, advice := standings(m, agents)
	if facts != "" {
		r.Message = strings.TrimSuffix(r.Message, ".") + ". " + facts
	}
	if advice != "" {
		r.Fix, r.Cost = advice, ""
	}
	return advice != ""
}

func blameDevicePlugin(m *fleetNode, r *nodecause.Reason, agents []agent) {
	name := strings.TrimSuffix(strings.TrimPrefix(r.Field, "spec.resources.requests["), "]")
	plugins := lo.Filter(agents, func(a agent, _ int) bool { return a.namedLike(name) })
	if exact := lo.Filter(plugins, func(a agent, _ int) bool { return strings.Contains(a.name, "plugin") }); len(exact) > 0 {
		plugins = exact
	}
	switch {
	case strings.HasPrefix(name, corev1.ResourceHugePagesPrefix):
		r.Fix = "Reserve the huge pages in the class's user data, before the kubelet starts."
	case name == "vpc.amazonaws.com/pod-eni":
		r.Fix = "Set ENABLE_POD_ENI=true on DaemonSet aws-node, and give the cluster's role the policy AmazonEKSVPCResourceController."
	case name == "vpc.amazonaws.com/PrivateIPv4Address":
		r.Fix = "Set enable-windows-ipam to true in ConfigMap kube-system/amazon-vpc-cni."
	case len(plugins) == 0:
		r.Message += " No DaemonSet is named like a device plugin for it."
		r.Fix = fmt.Sprintf("Install the device plugin for %s, unless the image has its own, and have it tolerate this node's taints.", name)
	case !addStandings(m, r, plugins):
		r.Fix = "Read that pod's log. A device plugin that runs and offers nothing most often lacks its driver, which comes with the class's image."
	}
}

// removers are the DaemonSets that may be meant to remove a taint: those named like it, or else those that tolerate it by its key.
func removers(agents []agent, taint corev1.Taint) []agent {
	return lo.CoalesceSliceOrEmpty(lo.Filter(agents, func(a agent, _ int) bool { return a.namedLike(taint.Key) }), lo.Filter(agents, func(a agent, _ int) bool {
		return slices.ContainsFunc(a.template.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == taint.Key })
	}))
}

// blameTaint offers to do without the taint only where no agent is missing or still starting.
func (c *cluster) blameTaint(m *fleetNode, r *nodecause.Reason, taint corev1.Taint, agents []agent) []diagnose.Fix {
	likely := removers(agents, taint)
	if len(likely) == 0 {
		r.Message += " No DaemonSet is named like it, or tolerates it by its key."
		likely = lo.Filter(agents, func(a agent, _ int) bool { return a.pod != nil && podspec.Tolerates(a.template, []corev1.Taint{taint}) })
	}
	if addStandings(m, r, likely) {
		return nil
	}
	waited := m.Now.Sub(m.Node.CreationTimestamp.Time)
	for _, a := range present(likely) {
		waited = min(waited, a.readyFor(m.Now))
	}
	if r.Fault = r.Fault || len(likely) > 0 && waited > agentPatience; !r.Fault && waited < agentDoubt {
		r.Fix, r.Cost = "Wait for its agent to remove it. Karpenter never does.", ""
		return nil
	}
	const unrehearsed = "Not rehearsed: a rehearsal cannot tell what an agent does."
	untaint := fixes.Untaint(m.Node.Name, taint)
	free := diagnose.Fix{Unrehearsed: unrehearsed, Commands: []string{untaint},
		Text: "To free only this node, remove the taint from it. It is then initialized, takes pods without waiting for any agent, and is consolidated like any other."}
	if lost := c.nodesThatLost(m, taint); lost > 0 {
		r.Message += fmt.Sprintf(" %s of the pool lost it, so something removes it, and has not here.", text.Count(lost, "other node"))
		r.Fix, r.Cost = "Read the log of the agent that removes it, and restart that agent.", ""
		free.Text = r.Fix + " " + free.Text
		return []diagnose.Fix{free}
	}
	r.Message += " No present node of the pool has lost it. So nothing seems to remove it: Karpenter never does, and to tolerate a taint does not remove it."
	r.Fix, r.Cost = "Have an agent remove it, or take it out of the pool's startupTaints and off the Node.", ""
	if m.Pool == nil || !hasTaint(m.Pool.Spec.Template.Spec.StartupTaints, taint) {
		return []diagnose.Fix{free}
	}
	rest := lo.Reject(m.Pool.Spec.Template.Spec.StartupTaints, func(t corev1.Taint, _ int) bool { return t.MatchTaint(&taint) })
	merge := lo.Must(json.Marshal(map[string]any{"spec": map[string]any{"template": map[string]any{"spec": map[string]any{"startupTaints": lo.Ternary(len(rest) == 0, nil, rest)}}}}))
	drop := diagnose.Fix{Unrehearsed: unrehearsed, Patches: []diagnose.Patch{{Object: diagnose.Pool(m.Pool.Name), Merge: merge}}, Text: fmt.Sprintf(
		"Have an agent remove the taint, with the right to patch Nodes. If none is meant to, take it out of the startupTaints of NodePool %s, and off this node. Pods then start without waiting, and the edit may drift the pool's nodes.", m.Pool.Name)}
	drop.Commands = append(fixes.Commands(drop), untaint)
	return []diagnose.Fix{drop, free}
}

func hasTaint(taints []corev1.Taint, taint corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
}

func (c *cluster) nodesThatLost(m *fleetNode, taint corev1.Taint) int {
	return lo.CountBy(c.fleetNodes, func(other *fleetNode) bool {
		return other.Claim != nil && other.Node != nil && other.Pool == m.Pool && apis.Holds(other.Claim, karpv1.ConditionTypeRegistered) &&
			hasTaint(other.Claim.Spec.StartupTaints, taint) && !hasTaint(other.Node.Spec.Taints, taint)
	})
}
