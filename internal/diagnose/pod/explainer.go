package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	_ "github.com/aws/karpenter-provider-aws/pkg/operator" // Its init function makes the EBS driver's zone label an alias of the standard one.
	"github.com/go-logr/logr"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/zoneids"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/internal/zones"
)

// ControllerName is the name under which the scheduler runs here. Its metrics carry it.
const ControllerName = "plumbline.explain"

// Cluster is where an Explainer gets its facts.
type Cluster struct {
	Client client.Reader
	// State is Karpenter's view of nodes and of the pods on them.
	State *state.Cluster
	// InstanceTypes is a CloudProvider's GetInstanceTypes. It is also given pools with their requirements removed.
	InstanceTypes func(context.Context, *karpv1.NodePool) ([]*cloudprovider.InstanceType, error)
	// Recording is nil if InstanceTypes has all that EC2 has, as in the controller.
	Recording *Recording
	// Obstacle says why an offering is not available, though EC2 offers the type in a zone that has a subnet.
	// If it is nil, the type is taken not to suit the class.
	Obstacle func(context.Context, *awsv1.EC2NodeClass, *cloudprovider.InstanceType, *cloudprovider.Offering) Obstacle
	// LimitRanges returns those of a namespace. It is nil in the controller, which may not read them.
	LimitRanges func(ctx context.Context, namespace string) []corev1.LimitRange
	// ZoneIDTopology is whether the controller has that gate on, and so treats a zone's name and its ID as one.
	ZoneIDTopology bool
	// CombineFixes makes each fix settle the Remaining conflicts too, at the price of a search for each.
	CombineFixes bool
	// Clock defaults to the real one.
	Clock clock.Clock
	// Stopwatch bounds the time of an analysis. It defaults to Clock, and is for callers whose Clock is stopped.
	Stopwatch clock.PassiveClock
}

// Observed is what the running controller last made of a pod. The zero value means that nothing is known.
type Observed struct {
	// Failure is its scheduler's message, if that found no node. It is passed on when no cause can be found.
	Failure string
	// NodeClaim is the claim that it expects the pod to run on.
	NodeClaim string
	// LaunchError is EC2's error code, if launches for this pod are being refused.
	LaunchError string
	// EarlierLaunches counts the UnusedNodeClaims of earlier explanations that have since been deleted.
	EarlierLaunches int
	// Alike counts the pods that wait with this one for the same reason, itself included.
	Alike int
	// Unmarked is set if kube-scheduler has not marked the pod Unschedulable, so that Karpenter does not look at it.
	// Only its volumes are then examined.
	Unmarked bool
}

// Explainer answers for any number of pods from one view of a cluster, which it fills as it goes and never refreshes.
// It is not safe for concurrent use.
type Explainer struct {
	cluster Cluster
	client  client.Client
	// emptyCluster is a cluster with no pods, for trials that other pods' anti-affinity has no part in.
	emptyCluster *state.Cluster
	pools        []*pool
	// otherPools are those of other providers, such as EKS Auto Mode.
	otherPools []*karpv1.NodePool
	nodes      state.StateNodes
	daemons    []*corev1.Pod
	zones      zoneMap
	daemonSets []*appsv1.DaemonSet
	// oversizedDaemons are left out of daemons. A pool whose nodes would run one is not analysed.
	oversizedDaemons map[*corev1.Pod]error
	// respelling is nil unless the controller has ZoneIDTopology.
	respelling *zoneids.WhatIf

	catalogs      map[string]*catalog
	allocatables  map[sizeKey]corev1.ResourceList
	bootFaults    map[*awsv1.EC2NodeClass]*BootFault
	podsByNode    map[string][]*corev1.Pod
	suitedByShape map[string][]*state.StateNode
}

// New reads the cluster's pools, classes, nodes and DaemonSets.
func New(ctx context.Context, cluster Cluster) (*Explainer, error) {
	ctx = quiet(ctx)
	if cluster.Clock == nil {
		cluster.Clock = clock.RealClock{}
	}
	if cluster.Stopwatch == nil {
		cluster.Stopwatch = cluster.Clock
	}
	e := &Explainer{
		cluster:          cluster,
		client:           snapshot.Live(cluster.Client),
		nodes:            withoutOthersClaims(cluster.State.DeepCopyNodes().Active()),
		zones:            zoneMap{zones.Map{}},
		oversizedDaemons: map[*corev1.Pod]error{},
		catalogs:         map[string]*catalog{},
		bootFaults:       map[*awsv1.EC2NodeClass]*BootFault{},
		podsByNode:       map[string][]*corev1.Pod{},
		suitedByShape:    map[string][]*state.StateNode{},
		allocatables:     map[sizeKey]corev1.ResourceList{},
	}
	e.emptyCluster = state.NewCluster(cluster.Clock, e.client, nil)
	if err := e.readDaemons(ctx); err != nil {
		return nil, err
	}
	if err := e.readPools(ctx); err != nil {
		return nil, err
	}
	return e, nil
}

// quiet keeps our scheduler runs out of the provisioner's log and metrics.
func quiet(ctx context.Context) context.Context {
	return log.IntoContext(injection.WithControllerName(ctx, ControllerName), logr.Discard())
}

// Explain says why a pending pod gets no node, or that it can get one. With an error, such as the end of ctx, it still
// returns an explanation: that it cannot tell.
func (e *Explainer) Explain(ctx context.Context, pod *corev1.Pod, observed Observed) (Explanation, error) {
	ctx = quiet(ctx)
	q := e.newInquiry(ctx, pod)
	q.observed = observed
	explanation := repeated(q.explain(ctx), observed)
	if explanation.Workload = workloadOf(pod); explanation.Candidates == nil {
		explanation.Candidates = advice(explanation)
	}
	// An answer about a node takes the pool from its label, which other providers set too.
	if slices.ContainsFunc(e.otherPools, func(p *karpv1.NodePool) bool { return p.Name == explanation.NodePool }) {
		explanation.NodePool = ""
	}
	if limit, reached := errors.AsType[limitError](q.err); reached {
		return Explanation{Cause: CauseUnknown, Unexamined: true, Workload: explanation.Workload,
			Summary: sentences("Plumbline cannot tell why: "+limit.Error()+".", observed.quote())}, nil
	}
	if err := cmp.Or(q.err, ctx.Err()); err != nil {
		return Unknown(observed), fmt.Errorf("explaining pod %s: %w", client.ObjectKeyFromObject(pod), err)
	}
	return explanation, nil
}

// An inquiry is the work on one pod.
type inquiry struct {
	*Explainer
	pod      *corev1.Pod
	began    time.Time
	observed Observed
	// avoiders are the running pods whose anti-affinity selects this one.
	avoiders []avoider
	// err is the first failure to read or to ask. After it, no answer counts.
	err error
}

func (e *Explainer) newInquiry(ctx context.Context, pod *corev1.Pod) *inquiry {
	q := &inquiry{Explainer: e, pod: pod.DeepCopy(), began: e.cluster.Stopwatch.Now()}
	upstream.AddDefaultSpreads(ctx, e.client, q.pod)
	q.avoiders = q.findAvoiders()
	return q
}

func (q *inquiry) fail(err error) { q.err = cmp.Or(q.err, err) }

func (q *inquiry) explain(ctx context.Context) Explanation {
	for _, observe := range observations {
		if explanation, found := observe(q, ctx); found {
			return explanation
		}
	}
	explanation := q.simulate(ctx)
	// A limit that is reached may be all that holds a loop back.
	if explanation.Cause == CauseNone || explanation.Cause == CauseLimit {
		if loop, found := q.unexplainedLoop(ctx); found {
			return loop
		}
	}
	return explanation
}

func (q *inquiry) simulate(ctx context.Context) Explanation {
	node := q.existingNode(ctx, q.pod, q.observed.NodeClaim)
	if node != nil && (q.observed.Failure == "" || len(q.competitors(ctx)) == 0) {
		return q.onNode(ctx, node)
	}
	problems := q.problems(q.pod, q.pools)
	taker, fits := q.firstTaker(ctx, problems)
	if fits {
		return q.onNewNode(ctx, taker.pool)
	}
	if explanation, found := q.pastRecording(ctx, problems); found && taker == nil {
		return explanation
	}
	return q.noNewNode(ctx, problems, taker, node)
}

// noNewNode explains the nearest pool. taker would be given the pod and fail to launch, and node has room that other pods take.
func (q *inquiry) noNewNode(ctx context.Context, problems []*problem, taker *problem, node *state.StateNode) Explanation {
	nearest := taker
	if nearest == nil {
		nearest = q.nearest(ctx, problems)
	}
	if nearest == nil {
		return q.noPools()
	}
	if young, found := lo.Find(problems, func(p *problem) bool { return (p == nearest || p.mismatch() == 0) && q.isSettling(p.pool) }); found {
		return tooEarly(young.pool.Name, "NodePool %s or its class has only just been made, and is not Ready yet", young.pool.Name)
	}
	explanation := nearest.explain(ctx)
	if taker == nil && explanation.Stuck() && explanation.Cause != CauseUnknown {
		explanation.OtherNodePools = len(q.pools) - 1
	}
	if node != nil && len(explanation.Conflict) > 0 {
		explanation.FitsAlone = true
		explanation.Summary = fmt.Sprintf("other pending pods take the room on %s. For a new node, %s", node.Name(), explanation.Summary)
	}
	return explanation
}

// firstTaker returns the pool that the scheduler would choose, and whether its node would launch. The scheduler does
// not look at AMIs or user data, so a pool that fails on those takes the pod again and again, away from the pools behind it.
func (q *inquiry) firstTaker(ctx context.Context, problems []*problem) (taker *problem, fits bool) {
	for _, p := range problems {
		if q.stopped(ctx) || p.mismatch() > 0 || !p.pool.ready() || !p.load(ctx) {
			continue
		}
		if p.passes(ctx, p.constraints) {
			return p, p.pool.userDataFault() == nil
		}
		if rest := p.constraints.except(kindAMI); taker == nil && len(rest) < len(p.constraints) && p.passes(ctx, rest) {
			taker = p
			// A preference may lead the scheduler past this pool.
			if len(podspec.Preferred(q.pod)) == 0 {
				break
			}
		}
	}
	return taker, false
}

// nearest returns the problem of the pool that the pod is aimed at. Among equals it is the one with least to change.
func (q *inquiry) nearest(ctx context.Context, problems []*problem) *problem {
	byAim, mismatch := map[int][]*problem{}, map[*problem]int{}
	for _, p := range problems {
		if q.stopped(ctx) {
			return nil
		}
		aim := p.aim()
		byAim[aim], mismatch[p] = append(byAim[aim], p), p.mismatch()
	}
	if len(byAim) == 0 {
		return nil
	}
	aimed := byAim[slices.Max(lo.Keys(byAim))]
	slices.SortStableFunc(aimed, func(a, b *problem) int { return mismatch[a] - mismatch[b] })
	closest := func(skip func(*problem) bool) (best *problem) {
		least := 0
		for _, p := range aimed {
			if best != nil && (max(mismatch[p], costOfWaiting) >= least || q.stopped(ctx)) {
				break
			}
			if skip(p) {
				continue
			}
			if distance := p.distance(ctx); best == nil || distance < least {
				best, least = p, distance
			}
		}
		return best
	}
	// Another team's pool is the answer only if there is no other.
	if open := closest(func(p *problem) bool { return len(aimed) > 1 && p.isOthers(ctx) }); open != nil {
		return open
	}
	return closest(func(*problem) bool { return false })
}

// Unknown is the explanation that names no cause, and passes on what Karpenter said.
func Unknown(observed Observed) Explanation {
	return Explanation{Cause: CauseUnknown, Summary: sentences("Plumbline cannot tell why.", observed.quote())}
}

func (o Observed) quote() string {
	if o.Failure == "" {
		return ""
	}
	return "Karpenter says: " + text.Truncate(o.Failure, MostQuoted)
}
