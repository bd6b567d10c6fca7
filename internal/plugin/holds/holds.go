// Package holds finds what keeps a node, or makes it dear. A cause is what, when lifted, changes the outcome. So it lists
// all that could be lifted, screens that with one step of the rehearsal, and has the whole rehearsal confirm each fix.
// designs/why-nodes.md describes it.
package holds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/settings"
)

// Search is a cluster at one moment, and what has been worked out from it so far. It is for one goroutine.
type Search struct {
	// Present is the cluster as the controller's scheduler sees it.
	Present *rehearsal.Present

	picture *cluster.Picture
	now     time.Time
	// readTime is how long Present took to read, which says what a whole rehearsal costs at the least.
	readTime time.Duration
	fleet    snapshot.Fleet
	pools    map[string]*pool

	// The rest is read by the first question.
	nodes  []*node
	podsOn map[string][]*corev1.Pod
	podsOf map[podspec.Ref][]*corev1.Pod
	// avoiders has a pod of each workload that has a required anti-affinity.
	avoiders []*corev1.Pod
	pdbs     pdb.Limits
	supposer *rehearsal.Supposer
	// refused are the offerings that EC2 keeps refusing, though Karpenter may not be avoiding them just now.
	refused map[prices.Offering]bool
}

// pool is a NodePool as it is stored, with its class's instance types.
type pool struct {
	*karpv1.NodePool
	types  []*cloudprovider.InstanceType
	byName map[string]*cloudprovider.InstanceType
	nodes  []*node
	// widenings is by the instance type of the node that they are for.
	widenings map[string][]widening
}

// node is one of Karpenter's that is up, or is being deleted.
type node struct {
	nodecause.Subject
	pool     *pool
	movers   []*corev1.Pod
	offering prices.Offering
	// instanceType is nil if the catalogue lacks it.
	instanceType *cloudprovider.InstanceType
	// price is the one that Karpenter compares. It is only a stand-in unless priced is set.
	price  float64
	priced bool
}

// New reads a picture. ctx is the one that came with it.
func New(ctx context.Context, picture *cluster.Picture, now time.Time) (*Search, error) {
	fleet, err := picture.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	s, began := &Search{picture: picture, now: now, fleet: fleet, pools: map[string]*pool{}, refused: map[prices.Offering]bool{}}, time.Now()
	if s.Present, err = s.readPresent(ctx); err != nil {
		return nil, err
	}
	s.readTime = time.Since(began)
	return s, nil
}

func (s *Search) readPresent(ctx context.Context) (*rehearsal.Present, error) {
	p := s.picture
	// Where the controller may pack, a node that it would split is not said to stay.
	packing := slices.ContainsFunc(p.Controller.PossibleGates(), func(gates settings.Gates) bool { return gates.Packing })
	return rehearsal.ReadPresent(ctx, rehearsal.Cluster{
		Snapshot: p.Snapshot, Types: s.launchable, Price: p.Price, ZoneIDTopology: p.Controller.AssumedZoneIDTopology(),
		Packing: packing, Rollouts: p.Controller.MayRoll(),
	}, s.now)
}

// launchable is what is in stock, less what EC2 keeps refusing.
func (s *Search) launchable(ctx context.Context, of *karpv1.NodePool, class *awsv1.EC2NodeClass) ([]*cloudprovider.InstanceType, error) {
	types, err := s.picture.InStock(ctx, of, class)
	if len(s.refused) > 0 {
		instancetypes.Withhold(types, func(o prices.Offering) bool { return s.refused[o] })
	}
	return types, err
}

func (s *Search) read(ctx context.Context) error {
	if s.supposer != nil {
		return nil
	}
	claims, claimErr := s.picture.Claims(ctx)
	pods, podErr := snapshot.All[corev1.Pod](ctx, s.picture.Snapshot)
	pdbs, pdbErr := pdb.NewLimits(ctx, s.picture.Snapshot)
	if err := errors.Join(claimErr, podErr, pdbErr); err != nil {
		return err
	}
	s.pdbs, s.supposer = pdbs, s.Present.Alone().Supposer(s.picture.Sold)
	s.readPods(pods)
	for _, stored := range s.fleet.Pools {
		seen, types, err := s.Present.Pool(ctx, stored.Name)
		if err != nil {
			return err
		}
		if seen != nil {
			s.pools[stored.Name] = &pool{NodePool: stored, types: types, byName: lo.KeyBy(types, nameOfType), widenings: map[string][]widening{}}
		}
	}
	for _, claim := range claims {
		s.addNode(claim)
	}
	slices.SortFunc(s.nodes, func(a, b *node) int { return cmp.Compare(a.Claim.Name, b.Claim.Name) })
	return nil
}

func (s *Search) readPods(all []*corev1.Pod) {
	s.podsOn, s.podsOf = map[string][]*corev1.Pod{}, map[podspec.Ref][]*corev1.Pod{}
	for _, pod := range all {
		s.podsOn[pod.Spec.NodeName] = append(s.podsOn[pod.Spec.NodeName], pod)
		if podutils.IsTerminal(pod) {
			continue
		}
		workload := podspec.Workload(pod)
		if len(s.podsOf[workload]) == 0 && len(podspec.AntiAffinityTerms(pod)) > 0 {
			s.avoiders = append(s.avoiders, pod)
		}
		s.podsOf[workload] = append(s.podsOf[workload], pod)
	}
	slices.SortFunc(s.avoiders, byName)
}

func (s *Search) addNode(claim *karpv1.NodeClaim) {
	p, object := s.pools[apis.PoolName(claim)], s.fleet.NodeOf(claim)
	if p == nil || object == nil {
		return
	}
	n := &node{Subject: nodecause.Subject{Claim: claim, Pool: p.NodePool, Node: object, Pods: s.podsOn[object.Name], Now: s.now}, pool: p, offering: prices.OfferingOfNode(claim.Labels)}
	if state := n.State(); state == nodecause.Starting || state == nodecause.Unmanaged {
		return
	}
	n.movers = lo.Filter(n.Pods, func(pod *corev1.Pod, _ int) bool { return podutils.IsReschedulable(pod) })
	slices.SortFunc(n.movers, byName)
	if n.instanceType = p.byName[n.offering.Type]; n.instanceType != nil {
		_, source := s.picture.Price(n.offering)
		n.price, _ = n.instanceType.OfferingPrice(n.offering.Zone, n.offering.CapacityType)
		n.priced = source != "" && n.price > 0
	}
	s.nodes, p.nodes = append(s.nodes, n), append(p.nodes, n)
}

// likeness is equal for nodes that one search answers for: they are of one kind, and run the same workloads.
func (n *node) likeness() string {
	workloads := lo.Map(n.Pods, func(pod *corev1.Pod, _ int) string {
		return fmt.Sprint(podspec.Workload(pod), pod.Annotations[karpv1.DoNotDisruptAnnotationKey])
	})
	slices.Sort(workloads)
	// A fix to a Node is for that node alone.
	own := lo.Ternary(n.Node.Annotations[karpv1.DoNotDisruptAnnotationKey] == "true", n.Node.Name, "")
	return fmt.Sprint(n.Pool.Name, n.offering.Type, n.offering.CapacityType, n.State(), own, workloads)
}

func (n *node) spot() bool { return n.offering.CapacityType == karpv1.CapacityTypeSpot }

// running is false for a node that should go whatever it costs: one that has drifted, or is being deleted.
func (n *node) running() bool { return n.State() == nodecause.Running }

func byName(a, b *corev1.Pod) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func nameOfType(it *cloudprovider.InstanceType) string { return it.Name }

func typeNames(types []*cloudprovider.InstanceType) []string {
	return lo.Map(types, func(it *cloudprovider.InstanceType, _ int) string { return it.Name })
}
