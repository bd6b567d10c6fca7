package pod

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/object"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/zoneids"
)

// pool is a NodePool with what has been worked out about it. None of that depends on the pod.
type pool struct {
	*karpv1.NodePool
	// class is nil if the pool names one that does not exist.
	class *awsv1.EC2NodeClass
	// offers is what the scheduler takes the pool's nodes to be: its requirements, its labels and its name.
	offers scheduling.Requirements
	used   corev1.ResourceList
	// oversized is set if the pool, or a DaemonSet on its nodes, is too large to analyse.
	oversized error

	daemons *daemons
	domains map[string]domains
}

func (e *Explainer) newPool(nodePool *karpv1.NodePool, class *awsv1.EC2NodeClass, used corev1.ResourceList) *pool {
	p := &pool{NodePool: nodePool, class: class, used: used,
		offers: scheduler.NewNodeClaimTemplate(nodePool).Requirements, domains: map[string]domains{}}
	p.oversized = checkSize(p.object(), &nodePool.Spec)
	for pod, err := range e.oversizedDaemons {
		if p.oversized == nil && len(p.termsMet(pod)) > 0 {
			p.oversized = err
		}
	}
	return p
}

// readPools keeps the order in which the scheduler tries them.
func (e *Explainer) readPools(ctx context.Context) error {
	var classes awsv1.EC2NodeClassList
	if err := e.client.List(ctx, &classes); err != nil {
		return fmt.Errorf("listing EC2NodeClasses: %w", err)
	}
	byName := map[string]*awsv1.EC2NodeClass{}
	for _, class := range lo.ToSlicePtr(classes.Items) {
		byName[class.Name] = class
		e.zones.LearnClass(class)
	}
	used := map[string]corev1.ResourceList{}
	for _, node := range e.nodes {
		e.zones.LearnLabels(node.Labels())
		name := node.Labels()[karpv1.NodePoolLabelKey]
		used[name] = resources.MergeInto(used[name], node.Capacity())
	}
	var listed karpv1.NodePoolList
	if err := e.client.List(ctx, &listed); err != nil {
		return fmt.Errorf("listing NodePools: %w", err)
	}
	if e.cluster.ZoneIDTopology {
		nodes := lo.FilterMap(e.nodes, func(n *state.StateNode, _ int) (corev1.Node, bool) { return lo.FromPtr(n.Node), n.Node != nil })
		e.respelling = zoneids.New(nil, classes.Items, listed.Items, zoneids.Survey(nodes)).WhatIf()
	}
	nodePools := lo.ToSlicePtr(listed.Items)
	nodepoolutils.OrderByWeight(nodePools)
	for _, nodePool := range nodePools {
		if apis.OtherProvider(nodePool) != "" {
			e.otherPools = append(e.otherPools, nodePool)
		} else if ref := nodePool.Spec.Template.Spec.NodeClassRef; ref != nil {
			e.pools = append(e.pools, e.newPool(nodePool, lo.Ternary(isEC2(ref), byName[ref.Name], nil), used[nodePool.Name]))
		}
	}
	return nil
}

func isEC2(ref *karpv1.NodeClassReference) bool {
	return ref.GroupKind() == object.GVK(&awsv1.EC2NodeClass{}).GroupKind()
}

func (p *pool) object() diagnose.Object { return diagnose.Pool(p.Name) }

func (p *pool) classObject() diagnose.Object {
	return diagnose.Class(p.Spec.Template.Spec.NodeClassRef.Name)
}

// ready reports whether the scheduler considers the pool at all.
func (p *pool) ready() bool {
	return p.healthy() && !nodepoolutils.IsStatic(p.NodePool) && p.DeletionTimestamp.IsZero()
}

// healthy reports whether the pool has a class and the condition Ready.
func (p *pool) healthy() bool {
	return p.class != nil && slices.ContainsFunc(p.Status.Conditions, func(c status.Condition) bool { return c.Type == status.ConditionReady && c.IsTrue() })
}

func (p *pool) userDataMentions(word string) bool {
	return p.class != nil && strings.Contains(lo.FromPtr(p.class.Spec.UserData), word)
}

// remaining is what the limits leave.
func (p *pool) remaining() karpv1.Limits {
	return karpv1.Limits(resources.Subtract(corev1.ResourceList(p.Spec.Limits), p.used))
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
