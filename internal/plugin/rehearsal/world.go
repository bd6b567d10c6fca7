package rehearsal

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/zoneids"
)

// world is the copy of the cluster that a rehearsal changes. It shares the snapshot's objects, and copies one to change it.
type world struct {
	cluster  Cluster
	lostZone string
	clock    *clocktesting.FakeClock
	// start is the time of the change, and done that at which the last thing to happen has ended.
	start, done time.Time
	boot        time.Duration
	progress    func(string)
	err         error
	atRest      bool
	assumed     sets.Set[string]
	// catalogues has those that earlier worlds have left for this one, and gets this one's. It may be nil.
	catalogues map[catalogueKey]*catalogue
	// free has the pools in which today's nodes may be consolidated. It is nil if all may.
	free sets.Set[string]
	// asItIs is set if nothing will be carried out: see Present.
	asItIs bool

	classes map[string]*awsv1.EC2NodeClass
	// groups is by pool, and pools has those of them that have a NodePool, in order of name.
	groups map[string]*group
	pools  []*group
	// othersPools are those of another provider, such as EKS Auto Mode.
	othersPools []*group
	// respelling is nil unless the controller takes a zone's ID for its name.
	respelling *zoneids.WhatIf
	// tick counts the changes, so that what has been judged since the last that bears on it is not judged again.
	tick int

	// nodes are in the order in which Karpenter's scheduler tries them. Those that are gone stay in the list.
	nodes    []*node
	byName   map[string]*node
	departed []*node
	// launched and removed count nodes, whoever's they are.
	launched, removed int
	// labelsRead are the labels of nodes and instance types that something can ask about.
	labelsRead sets.Set[string]
	// reserved is, by reservation, how many more nodes are in it than at the start.
	reserved map[string]int

	pods    podIndex
	aims    map[string]*aim
	waiting []*pod
	// prepared are the pods that have a prepared copy.
	prepared []*pod
	// wideAvoiders are the pods that keep others out of more than their node.
	wideAvoiders []*pod
	daemons      []*daemon
	// waitingDaemons are the pods of DaemonSets whose nodes have no room for them.
	// unmadeDaemons would have none either, and their DaemonSets have stopped short of them.
	waitingDaemons, unmadeDaemons []*pod
	rollouts                      []*rollout
	passing                       []*rollout
	// pdbs is by namespace. badPDB is set if one cannot be read, which stops all of Karpenter's disruption.
	pdbs   map[string][]*disruptionBudget
	badPDB *diagnose.Object
	// storage has the claims and volumes that the rehearsal has made or bound.
	storage map[storageKey]client.Object

	alarms map[alarm]time.Time
	// budgetsOpen has the moments at which a budget that has held a node back will allow more.
	budgetsOpen []time.Time
	queue       *disruption.Queue
	merging     merging
	repacking   repacking
	// fleetsSeen counts how often a consolidation has left each fleet.
	fleetsSeen map[uint64]int
}

// withSettings turns off what only a running controller can do.
func withSettings(ctx context.Context) context.Context {
	settings := *options.FromContext(ctx)
	ctx = context.WithValue(ctx, allocatesDevicesKey{}, !settings.IgnoreDRARequests)
	settings.IgnoreDRARequests, settings.FeatureGates.CapacityBuffer, settings.CPURequests = true, false, 1000
	return options.ToContext(ctx, &settings)
}

type allocatesDevicesKey struct{}

func newWorld(ctx context.Context, cluster Cluster, change Change, start time.Time) (*world, error) {
	w, err := readWorld(ctx, cluster, change, start)
	if err != nil {
		return nil, err
	}
	for _, n := range w.nodes {
		w.finishStart(n)
	}
	if change.Narrow {
		w.free = sets.New(change.Reach...)
	}
	w.apply(ctx, change)
	return w, w.err
}

// readWorld takes the configuration from the change, and the nodes and pods as they are.
func readWorld(ctx context.Context, cluster Cluster, change Change, start time.Time) (*world, error) {
	view := cluster.Snapshot
	if err := view.Load(ctx, &karpv1.NodeClaim{}, &corev1.Node{}, &corev1.Pod{}, &appsv1.DaemonSet{}, &policyv1.PodDisruptionBudget{}); err != nil {
		return nil, snapshot.ListError("nodes, pods, DaemonSets and PodDisruptionBudgets", err)
	}
	fleet, err := view.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	if change.Types != nil {
		cluster.Types = change.Types
	}
	claims := replaced(lo.Must(view.Claims(ctx)), change.Claims, (*karpv1.NodeClaim).GetName)
	w := &world{cluster: cluster, lostZone: change.LostZone, clock: clocktesting.NewFakeClock(start), start: start, done: start, boot: bootTime(claims),
		classes: edited(lo.KeyBy(fleet.Classes, (*awsv1.EC2NodeClass).GetName), change.Classes), groups: map[string]*group{}, byName: map[string]*node{},
		assumed: sets.New[string](), reserved: map[string]int{}, pods: newPodIndex(), aims: map[string]*aim{}, storage: map[storageKey]client.Object{}, alarms: map[alarm]time.Time{},
		queue: disruption.NewQueue(nil, nil, nil, nil, nil), merging: merging{pods: mergedPods}, fleetsSeen: map[uint64]int{}}

	pools := edited(lo.KeyBy(fleet.Pools, (*karpv1.NodePool).GetName), change.Pools)
	if cluster.ZoneIDTopology {
		w.respelling = zoneids.New(nil, lo.FromSlicePtr(inOrder(w.classes)), lo.FromSlicePtr(inOrder(pools)), zoneids.Survey(lo.FromSlicePtr(fleet.Nodes))).WhatIf()
	}
	for _, pool := range inOrder(pools) {
		w.addPool(pool)
	}
	w.readRolls(fleet)
	w.readNodes(fleet, claims)
	pods := replaced(lo.Must(snapshot.All[corev1.Pod](ctx, view)), change.Pods, uidOf)
	w.readPods(pods)
	w.readDaemons(lo.Must(snapshot.All[appsv1.DaemonSet](ctx, view)), pods, change.DaemonSets)
	w.readPDBs(lo.Must(snapshot.All[policyv1.PodDisruptionBudget](ctx, view)), change.PDBs)
	for _, r := range slices.Concat(change.Rollouts, cluster.Recurring) {
		w.addRollout(r)
	}
	w.findLabelsRead(ctx)
	return w, w.err
}

// edited returns the objects with the changed ones in their place, and without those that are nil there.
func edited[K comparable, T any](objects, changed map[K]*T) map[K]*T {
	return lo.OmitBy(lo.Assign(objects, changed), func(_ K, object *T) bool { return object == nil })
}

// replaced changes the list, and none of its objects.
func replaced[K comparable, T any](objects []*T, changed map[K]*T, key func(*T) K) []*T {
	for i := 0; i < len(objects) && len(changed) > 0; i++ {
		objects[i] = cmp.Or(changed[key(objects[i])], objects[i])
	}
	return objects
}

func inOrder[T any](byName map[string]T) []T {
	return lo.Map(slices.Sorted(maps.Keys(byName)), func(name string, _ int) T { return byName[name] })
}

func keysInOrder[T any](byKey map[types.NamespacedName]T) []types.NamespacedName {
	return slices.SortedFunc(maps.Keys(byKey), func(a, b types.NamespacedName) int { return cmp.Compare(a.String(), b.String()) })
}

// apply does to nodes and pods what the change does at once, and stirs the pools that it reaches.
func (w *world) apply(ctx context.Context, change Change) {
	everywhere := change.Types != nil || change.Settings != nil || change.LostZone != ""
	for _, name := range slices.Concat(lo.Keys(change.Pools), change.Reach) {
		w.stir(w.group(name))
	}
	for _, g := range w.pools {
		if everywhere || lo.HasKey(change.Classes, apis.ClassName(g.pool)) {
			w.stir(g)
		}
	}
	removed := sets.New(change.Removed...)
	for _, n := range w.nodes {
		if change.LostZone != "" && n.machine.Zone == change.LostZone {
			w.lose(n, ZoneLoss)
		} else {
			w.applyTo(n, change, removed)
		}
	}
	for uid := range change.Pods {
		if p := w.pods.byUID[uid]; p != nil && p.node != nil {
			w.stir(p.node.group)
		}
	}
	w.rollDaemons(change.DaemonSets)
	w.stirUnder(ctx, change.PDBs)
	for _, r := range w.rollouts {
		w.drop(r.dropped...)
	}
}

func (w *world) applyTo(n *node, change Change, removed sets.Set[string]) {
	if after := change.Edited[n.name]; after != nil && n.object != nil {
		object := *n.object
		object.Labels, object.Annotations, object.Spec.Taints = after.Labels, after.Annotations, after.Spec.Taints
		w.reshape(n, &object)
	}
	if n.claim == nil {
		return
	}
	if drifted, judged := change.Drifted[n.claim.Name]; judged && drifted != n.drifted {
		n.drifted, n.driftedAt = drifted, w.start
		w.stir(n.group)
	}
	if lo.HasKey(change.Claims, n.claim.Name) {
		w.stir(n.group)
	}
	if removed.Has(n.claim.Name) {
		w.dismiss(n, Deletion)
	}
}
