package pod

import (
	"context"
	"slices"
	"strings"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// An agent is the DaemonSet that should give a node a label, a resource or a driver.
type agent struct {
	// role is what it is for, such as "the CSI driver ebs.csi.aws.com".
	role  string
	state agentState
	set   *appsv1.DaemonSet
	// taint or key is what keeps it off the node.
	taint corev1.Taint
	key   string
	// startup is how long its pod may take on the node.
	startup time.Duration
}

// agentState is in order of how near a DaemonSet comes to working on a node.
type agentState int

const (
	agentNotInstalled agentState = iota
	agentSelectsOthers
	agentIntolerant
	agentNotReady
	agentReady
)

// patience is short if the agent is not on its way. A nil agent is one that nobody expects.
func (a *agent) patience() time.Duration {
	switch {
	case a == nil, a.state == agentNotInstalled, a.state == agentIntolerant:
		return settling
	case a.state == agentSelectsOthers:
		return time.Minute // another agent may be about to label the node
	}
	return a.startup
}

// driverOfLabel returns the CSI driver that sets a label such as topology.ebs.csi.aws.com/zone.
func driverOfLabel(key string) (string, bool) {
	driver, ok := strings.CutPrefix(karpv1.GetLabelDomain(key), "topology.")
	return driver, ok && strings.Contains(driver, "csi")
}

// csiAgent knows a driver's DaemonSet by the directory in which it registers, or else by its name.
func (q *inquiry) csiAgent(ctx context.Context, node *state.StateNode, driver string) *agent {
	vendor := lo.FindOrElse(strings.Split(driver, "."), driver, func(word string) bool { return word != "csi" })
	return q.findAgent(ctx, node, "the CSI driver "+driver, func(set *appsv1.DaemonSet) bool {
		return (strings.Contains(set.Name, vendor) && strings.Contains(set.Name, "csi")) ||
			slices.ContainsFunc(set.Spec.Template.Spec.Volumes, func(v corev1.Volume) bool { return strings.Contains(lo.FromPtr(v.HostPath).Path, driver) })
	})
}

// deviceAgent returns nil for a resource that no device plugin registers.
func (q *inquiry) deviceAgent(ctx context.Context, node *state.StateNode, name corev1.ResourceName) *agent {
	domain, device, qualified := strings.Cut(string(name), "/")
	if !qualified || name == awsv1.ResourceAWSPodENI || name == awsv1.ResourcePrivateIPv4Address {
		return nil
	}
	vendor, _, _ := strings.Cut(domain, ".")
	if strings.HasSuffix(domain, "amazon.com") || strings.HasSuffix(domain, "amazonaws.com") {
		vendor = strings.TrimSuffix(device, "core")
	}
	return q.findAgent(ctx, node, "the device plugin for "+string(name), func(set *appsv1.DaemonSet) bool {
		names := append(lo.Map(set.Spec.Template.Spec.Containers, func(c corev1.Container, _ int) string { return c.Image }), set.Name)
		return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, vendor) && strings.Contains(name, "plugin") })
	})
}

// findAgent returns the matching DaemonSet that comes nearest. There may be one for each operating system.
func (q *inquiry) findAgent(ctx context.Context, node *state.StateNode, role string, matches func(*appsv1.DaemonSet) bool) *agent {
	best := &agent{role: role}
	for _, set := range q.daemonSets {
		if !matches(set) {
			continue
		}
		a, template := &agent{role: role, set: set, state: agentNotReady, startup: agentPatienceOn(node)}, podspec.NextDaemonPod(set)
		pod, runs := lo.Find(q.podsOn(ctx, node), func(pod *corev1.Pod) bool { return metav1.IsControlledBy(pod, set) })
		rule, unselected := unmetByPod(template, node.Node)
		taint, untolerated := lo.Find(podspec.Untolerated(template, node.Taints()), func(t corev1.Taint) bool {
			// Kubernetes' own taints pass by themselves.
			return karpv1.GetLabelDomain(t.Key) != "node.kubernetes.io"
		})
		switch {
		case runs && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }):
			a.state = agentReady
		case runs:
		case unselected:
			a.state, a.key = agentSelectsOthers, rule.Key
		case untolerated:
			a.state, a.taint = agentIntolerant, taint
		}
		if a.state > best.state {
			best = a
		}
	}
	return best
}

func enablesPodENI(set *appsv1.DaemonSet) bool {
	return slices.ContainsFunc(set.Spec.Template.Spec.Containers, func(c corev1.Container) bool {
		return slices.Contains(c.Env, corev1.EnvVar{Name: "ENABLE_POD_ENI", Value: "true"})
	})
}
