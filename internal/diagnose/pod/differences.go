package pod

import (
	"context"
	"slices"
	"time"

	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/daemonset"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// Karpenter decides from what it expects a node to be, and kube-scheduler from what the node is. This file compares
// the two. differences_words.go words what it finds.

// A difference keeps the pod off a node that Karpenter expected to suit it.
type difference interface {
	// patience is how long a Ready node may differ in this way with nothing wrong.
	patience() time.Duration
	diagnosis(*inquiry, *state.StateNode) diagnosis
}

type (
	// A strayTaint is one that Karpenter did not expect to stay on the node.
	strayTaint struct {
		taint corev1.Taint
		// fromUserData is set if the class's user data mentions it, and returned if the pool has it as a startup taint.
		fromUserData, returned bool
	}
	// An unmetLabel is a rule about labels that the node does not meet.
	unmetLabel struct {
		rule labelRule
		// agent is the CSI driver's DaemonSet, for a label that one sets.
		agent *agent
	}
	// An absentResource is an extended resource that no plugin has registered.
	absentResource struct {
		name  corev1.ResourceName
		agent *agent
	}
	// A smallNode has less of a resource than its claim promised.
	smallNode struct {
		name           corev1.ResourceName
		expected, real resource.Quantity
		// overhead is the controller's VM_MEMORY_OVERHEAD_PERCENT now.
		overhead float64
	}
	// largeDaemons take more of a resource than their templates show, or were not expected on the node at all.
	largeDaemons struct {
		name    corev1.ResourceName
		daemons []daemonShare
		free    resource.Quantity
	}
)

func (strayTaint) patience() time.Duration       { return settling }
func (d unmetLabel) patience() time.Duration     { return d.agent.patience() }
func (d absentResource) patience() time.Duration { return max(bindingPatience, d.agent.patience()) }
func (smallNode) patience() time.Duration        { return 0 }
func (largeDaemons) patience() time.Duration     { return 0 }

// compare returns the first difference, or nil. The node must have registered.
func (q *inquiry) compare(ctx context.Context, node *state.StateNode) difference {
	if d, found := q.strayTaint(node); found {
		return d
	}
	if rule, found := q.unmetRule(ctx, node); found {
		d := unmetLabel{rule: rule}
		if driver, ok := driverOfLabel(rule.Key); ok && !lo.HasKey(node.Node.Labels, rule.Key) {
			d.agent = q.csiAgent(ctx, node, driver)
		}
		return d
	}
	requests := resources.RequestsForPods(q.pod)
	for _, name := range sortedKeys(requests) {
		request, real := requests[name], node.Node.Status.Allocatable[name]
		if isExtended(name) && real.IsZero() && !request.IsZero() {
			return absentResource{name, q.deviceAgent(ctx, node, name)}
		}
		// A kubelet reports some resources, such as its disk, only some time after it registers.
		if !real.IsZero() && resources.Cmp(minus(real, node.PodRequests()[name]), request) < 0 && node.NodeClaim != nil && q.isIdle(ctx, node) {
			return q.lostRoom(ctx, node, name, request)
		}
	}
	return nil
}

// passingTaints come and go for reasons of the one node, and say nothing about the next.
var passingTaints = []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable, corev1.TaintNodeOutOfService}

func (q *inquiry) strayTaint(node *state.StateNode) (strayTaint, bool) {
	p := q.poolOf(node)
	if p == nil || node.NodeClaim == nil {
		return strayTaint{}, false
	}
	for _, taint := range podspec.Untolerated(q.pod, node.Taints()) {
		declares := func(taints []corev1.Taint) bool {
			return slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
		}
		// A taint that the pool has declared since the node was made will not surprise Karpenter on the next one.
		mended := declares(slices.Concat(p.Spec.Template.Spec.Taints, p.Spec.Template.Spec.StartupTaints)) &&
			!declares(slices.Concat(node.NodeClaim.Spec.Taints, node.NodeClaim.Spec.StartupTaints))
		ours := slices.Contains(passingTaints, taint.Key) || karpv1.GetLabelDomain(taint.Key) == "karpenter.sh"
		if !mended && !ours {
			return strayTaint{taint, p.userDataMentions(taint.Key), declares(node.NodeClaim.Spec.StartupTaints)}, true
		}
	}
	return strayTaint{}, false
}

// lostRoom finds why an idle node has too little of a resource. It returns nil if it was never meant to have enough.
func (q *inquiry) lostRoom(ctx context.Context, node *state.StateNode, name corev1.ResourceName, request resource.Quantity) difference {
	expected, real, taken := node.NodeClaim.Status.Allocatable[name], node.Node.Status.Allocatable[name], node.PodRequests()[name]
	if resources.Cmp(minus(expected, taken), request) >= 0 {
		return smallNode{name, expected, real, lo.FromPtr(awsoptions.FromContext(ctx)).VMMemoryOverheadPercent}
	}
	var larger []*corev1.Pod
	foreseen := request.DeepCopy()
	for _, pod := range q.podsOn(ctx, node) {
		set, found := lo.Find(q.daemonSets, func(set *appsv1.DaemonSet) bool { return metav1.IsControlledBy(pod, set) })
		if !found {
			continue
		}
		var counted resource.Quantity
		if template := daemonset.PodForDaemonSet(set.DeepCopy()); selects(template, node.NodeClaim.Labels) {
			counted = resources.RequestsForPods(template)[name]
		}
		if foreseen.Add(counted); resources.Cmp(resources.RequestsForPods(pod)[name], counted) > 0 {
			larger = append(larger, edited(pod, func(pod *corev1.Pod) { pod.Name = set.Name }))
		}
	}
	if len(larger) == 0 || foreseen.Cmp(expected) > 0 || foreseen.Cmp(node.NodeClaim.Spec.Resources.Requests[name]) > 0 {
		return nil
	}
	return largeDaemons{name, q.daemonShares(ctx, larger, name), minus(real, taken)}
}

// selects is Karpenter's reading of whether a pod can run on a node with these labels.
func selects(pod *corev1.Pod, nodeLabels map[string]string) bool {
	offered := scheduling.NewLabelRequirements(nodeLabels)
	return slices.ContainsFunc(podspec.Alternatives(pod), func(wants scheduling.Requirements) bool { return offered.IsCompatible(wants) })
}

// A labelRule is something that kube-scheduler demands of a node's labels, and where it is written.
type labelRule struct {
	corev1.NodeSelectorRequirement
	object diagnose.Object
	field  string
	// volume is the claim's name, for a rule of a volume.
	volume string
}

// unmetRule reads the rules as kube-scheduler does: with no aliases for keys, and no exception for local volumes.
func (q *inquiry) unmetRule(ctx context.Context, node *state.StateNode) (labelRule, bool) {
	if rule, found := unmetByPod(q.pod, node.Node); found {
		return rule, true
	}
	for _, v := range q.volumes(ctx) {
		rule := labelRule{volume: v.claim.Name}
		var terms []corev1.NodeSelectorTerm
		rule.object, rule.field, terms = v.topology()
		if unmet := unmetTerm(terms, node.Node); unmet != nil {
			rule.NodeSelectorRequirement = *unmet
			return rule, true
		}
	}
	return labelRule{}, false
}

func unmetByPod(pod *corev1.Pod, node *corev1.Node) (labelRule, bool) {
	object := diagnose.Pod(pod)
	for _, key := range sortedKeys(pod.Spec.NodeSelector) {
		if value, ok := node.Labels[key]; !ok || value != pod.Spec.NodeSelector[key] {
			r := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{pod.Spec.NodeSelector[key]}}
			return labelRule{NodeSelectorRequirement: r, object: object, field: "spec.nodeSelector[" + key + "]"}, true
		}
	}
	if unmet := unmetTerm(podspec.RequiredTerms(pod), node); unmet != nil {
		return labelRule{NodeSelectorRequirement: *unmet, object: object, field: termsField}, true
	}
	return labelRule{}, false
}

// unmetTerm returns nil if a node meets any of the ORed terms. Otherwise it returns what the nearest one fails on.
func unmetTerm(terms []corev1.NodeSelectorTerm, node *corev1.Node) *corev1.NodeSelectorRequirement {
	failures := lo.Map(terms, func(term corev1.NodeSelectorTerm, _ int) []corev1.NodeSelectorRequirement {
		return lo.Reject(term.MatchExpressions, func(r corev1.NodeSelectorRequirement, _ int) bool { return podspec.Meets(node, r) })
	})
	if fewest := lo.MinBy(failures, func(a, b []corev1.NodeSelectorRequirement) bool { return len(a) < len(b) }); len(fewest) > 0 {
		return &fewest[0]
	}
	return nil
}
