package cost

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/floor"
)

// A fleet is the cluster, with a price on each of Karpenter's instances.
type fleet struct {
	snapshot.Fleet
	instances []instance
	// others are the nodes that are not Karpenter's.
	others     []*corev1.Node
	daemonSets []*appsv1.DaemonSet
	podsOn     map[string][]*corev1.Pod
	// waiting counts the pods that have no node.
	waiting int
}

// An instance is a NodeClaim that has launched. EC2 bills for it from then on, and until it is gone.
type instance struct {
	claim *karpv1.NodeClaim
	// node is nil until it has joined.
	node *corev1.Node
	pods []*corev1.Pod
	prices.Offering
	// source is "" if the price is not known.
	price  Money
	source prices.Source
}

func (i instance) priced() bool { return i.source != "" }

func (i instance) pool() string { return lo.CoalesceOrEmpty(apis.PoolName(i.claim), None) }

func readFleet(ctx context.Context, picture *cluster.Picture) (f fleet, err error) {
	// Each is asked for again below, where its error is worded.
	_ = picture.Load(ctx, &karpv1.NodePool{}, &awsv1.EC2NodeClass{}, &karpv1.NodeClaim{}, &corev1.Node{}, &corev1.Pod{}, &appsv1.DaemonSet{})
	if f.Fleet, err = picture.Fleet(ctx); err != nil {
		return fleet{}, err
	}
	claims, err := picture.Claims(ctx)
	if err != nil {
		return fleet{}, err
	}
	pods, err := snapshot.All[corev1.Pod](ctx, picture.Snapshot)
	if err != nil {
		return fleet{}, snapshot.ListError("Pods", err)
	}
	if f.daemonSets, err = snapshot.All[appsv1.DaemonSet](ctx, picture.Snapshot); err != nil {
		return fleet{}, snapshot.ListError("DaemonSets", err)
	}
	f.podsOn = lo.GroupBy(pods, func(pod *corev1.Pod) string { return pod.Spec.NodeName })
	f.waiting = lo.CountBy(f.podsOn[""], func(pod *corev1.Pod) bool { return podutils.IsActive(pod) && !floor.Overhead(pod) })

	ours := map[*corev1.Node]bool{}
	for _, claim := range claims {
		if claim.Status.ProviderID == "" || apis.IsOthers(claim) {
			continue
		}
		i := instance{claim: claim, node: f.NodeOf(claim), Offering: prices.OfferingOfNode(claim.Labels)}
		hourly, source := picture.Price(i.Offering)
		i.price, i.source = moneyOf(hourly), source
		if i.node != nil {
			i.pods, ours[i.node] = f.podsOn[i.node.Name], true
		}
		f.instances = append(f.instances, i)
	}
	f.others = lo.Reject(f.Nodes, func(node *corev1.Node, _ int) bool { return ours[node] })
	return f, nil
}
