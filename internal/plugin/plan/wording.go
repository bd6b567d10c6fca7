package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// wordingTime bounds all of a plan's explanations together. Past it, a pod is stranded all the same, with no cause named.
	wordingTime  = 10 * time.Second
	cannotLaunch = "Karpenter can launch no node: "
	noPlace      = "No node has room for it, and Karpenter launches none."
)

// A wording asks the explainer, over the cluster as the rehearsal leaves it, why no node is launched for a pod.
type wording struct {
	*comparison
	deadline time.Time
	// full has the nodes with no room: the rehearsal has found that none takes the pod, and they only count against limits.
	full *state.Cluster
	// explainers are by the pools that they see, and causes by those and the pod's shape.
	explainers map[string]*podcause.Explainer
	causes     map[string]wordedCause
}

type wordedCause struct {
	message string
	// pool is the nearest to taking the pod, and conflict has the fields that keep it from that.
	pool     string
	conflict []diagnose.Source
	lostZone bool
}

func (c *comparison) newWording() *wording {
	return &wording{comparison: c, deadline: time.Now().Add(wordingTime), explainers: map[string]*podcause.Explainer{}, causes: map[string]wordedCause{}}
}

// why takes the pool of the pod's node, or "". It fails only if the cluster cannot be read.
func (w *wording) why(ctx context.Context, s rehearsal.Stranded, home string) (wordedCause, error) {
	switch {
	case s.Behind != nil && w.rolled[s.Behind.UID]:
		return wordedCause{message: fmt.Sprintf("The StatefulSet does not roll while %s is Pending, and that pod keeps its old template. Delete it after the apply.", s.Behind.Name)}, nil
	case s.Behind != nil:
		return wordedCause{message: fmt.Sprintf("The StatefulSet replaces, adds and removes no pod while %s is Pending, and that pod finds no node.", s.Behind.Name)}, nil
	case s.Barred != "":
		return wordedCause{message: s.Barred}, nil
	case s.Node != "":
		return wordedCause{message: fmt.Sprintf("Its node has too little room for it (%s), and Karpenter launches no node for a DaemonSet's pod.", cmp.Or(s.Lacks, "resources"))}, nil
	}
	pools := w.poolsMeantFor(s.Pod, home)
	if len(pools) == 0 {
		return wordedCause{message: "No node has room for it, and no NodePool is left that is meant for it."}, nil
	}
	if spread, found := w.spreadOverLostZone(s.Pod, pools); found {
		return wordedCause{lostZone: true, message: fmt.Sprintf("%sthe pod must spread over zone with maxSkew %d, and %s is lost.", cannotLaunch, spread.MaxSkew, w.change.LostZone)}, nil
	}
	seen := strings.Join(lo.Map(pools, func(pool *karpv1.NodePool, _ int) string { return pool.Name }), " ")
	key := seen + "/" + shape(s.Pod)
	if cause, known := w.causes[key]; known {
		return cause, nil
	}
	cause := wordedCause{message: noPlace}
	if time.Now().Before(w.deadline) {
		bounded, cancel := context.WithDeadline(ctx, w.deadline)
		defer cancel()
		switch explanation, err := w.explain(bounded, seen, pools, pending(s.Pod)); {
		case err == nil:
			cause = w.word(explanation)
		case snapshot.IsReadFailure(err) && bounded.Err() == nil:
			return cause, err
		}
	}
	w.causes[key] = cause
	return cause, ctx.Err()
}

// spreadOverLostZone spares the explainer the commonest case of that drill, which has as many shapes as workloads: a pod
// that ran until now, and that nothing but its spread ties to a zone or keeps from a new node.
func (w *wording) spreadOverLostZone(pod *corev1.Pod, pools []*karpv1.NodePool) (corev1.TopologySpreadConstraint, bool) {
	isZone := func(key string) bool { return slices.Contains(prune.ZoneLabels, key) }
	tied := podspec.HasClaims(pod) || slices.ContainsFunc(prune.SelectedBy(pod), isZone) || len(podspec.AffinityTerms(pod)) > 0 ||
		slices.ContainsFunc(podspec.KeysOf(podspec.AntiAffinityTerms(pod)), isZone)
	unbounded := slices.ContainsFunc(pools, func(pool *karpv1.NodePool) bool {
		return pool.Spec.Replicas == nil && len(pool.Spec.Limits) == 0 && admits(pool, []*corev1.Pod{pod}) && !slices.ContainsFunc(requirementsOf(pool).Keys().UnsortedList(), isZone)
	})
	return lo.Find(pod.Spec.TopologySpreadConstraints, func(spread corev1.TopologySpreadConstraint) bool {
		return w.change.LostZone != "" && !w.editsFleet() && pod.Spec.NodeName != "" && !tied && unbounded &&
			isZone(spread.TopologyKey) && spread.WhenUnsatisfiable == corev1.DoNotSchedule
	})
}

// shape is equal for pods that get the same answer. Unless a pod has constraints or volumes of its own, its labels and
// namespace hardly count, so many workloads share one.
func shape(pod *corev1.Pod) string {
	affinity := lo.FromPtr(pod.Spec.Affinity)
	if affinity.PodAffinity != nil || affinity.PodAntiAffinity != nil || len(pod.Spec.TopologySpreadConstraints) > 0 || podspec.HasClaims(pod) {
		return podcause.Shape(pod)
	}
	return podcause.Shape(&corev1.Pod{Spec: pod.Spec})
}

// poolsMeantFor leaves out a pool whose taints keep the pod off, unless the pod runs there, could until now, or selects
// it. Such a pool is somebody else's, and its taint is no cause.
func (w *wording) poolsMeantFor(pod *corev1.Pod, home string) []*karpv1.NodePool {
	return lo.FilterMap(slices.Sorted(maps.Keys(w.best.pools)), func(name string, _ int) (*karpv1.NodePool, bool) {
		pool, before := w.best.pools[name], w.today.pools[name]
		if name == home || podspec.Tolerates(pod, pool.Spec.Template.Spec.Taints) || (before != nil && podspec.Tolerates(pod, before.Spec.Template.Spec.Taints)) {
			return pool, true
		}
		offered := requirementsOf(pool)
		return pool, home == "" && slices.ContainsFunc(podspec.Required(pod), func(r corev1.NodeSelectorRequirement) bool {
			own := r.Key == karpv1.NodePoolLabelKey || !karpv1.WellKnownLabels.Has(r.Key)
			return own && r.Operator == corev1.NodeSelectorOpIn && offered.Has(r.Key) && slices.ContainsFunc(r.Values, offered.Get(r.Key).Has)
		})
	})
}

func (w *wording) explain(ctx context.Context, seen string, pools []*karpv1.NodePool, pod *corev1.Pod) (_ podcause.Explanation, err error) {
	if w.full == nil {
		if w.full, err = w.fullNodes(ctx); err != nil {
			return podcause.Explanation{}, err
		}
	}
	if w.explainers[seen] == nil {
		w.explainers[seen], err = podcause.New(ctx, podcause.Cluster{Client: w.showing(pools), State: w.full, ZoneIDTopology: w.to.ZoneIDTopology,
			Recording: w.cluster.Recording(ctx), Clock: w.snapshot.Clock, Stopwatch: clock.RealClock{}, InstanceTypes: w.typesInReach, Obstacle: w.obstacle})
		if err != nil {
			return podcause.Explanation{}, err
		}
	}
	return w.explainers[seen].Explain(ctx, pod, podcause.Observed{})
}

func (w *wording) fullNodes(ctx context.Context) (*state.Cluster, error) {
	var claims karpv1.NodeClaimList
	if err := w.with.End.List(ctx, &claims); err != nil {
		return nil, err
	}
	full := state.NewCluster(w.snapshot.Clock, w.snapshot, nil)
	for _, claim := range claims.Items {
		claim.Status.Allocatable = nil
		full.UpdateNodeClaim(&claim)
	}
	return full, nil
}

// typesInReach is typesAfter, with nothing to be had in a lost zone.
func (w *wording) typesInReach(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	sold, err := w.typesAfter(ctx, w.best.pools[pool.Name])
	if w.change.LostZone == "" {
		return sold, err
	}
	for _, it := range sold {
		it.Offerings = lo.Map(it.Offerings, func(o *cloudprovider.Offering, _ int) *cloudprovider.Offering {
			own := *o
			own.Available = o.Available && o.Zone() != w.change.LostZone
			return &own
		})
	}
	return sold, err
}

// obstacle shows a lost zone as a zonal shift, which is the same to the scheduler. word puts that right.
func (w *wording) obstacle(_ context.Context, _ *awsv1.EC2NodeClass, _ *cloudprovider.InstanceType, o *cloudprovider.Offering) podcause.Obstacle {
	if o.Zone() == w.change.LostZone {
		return podcause.Obstacle{Kind: podcause.ObstacleZonalShift}
	}
	return podcause.Obstacle{Kind: podcause.ObstacleIncompatible}
}

// word leaves out the explainer's fixes. They are for one pod of a running cluster, and here the edit is what to change.
func (w *wording) word(e podcause.Explanation) wordedCause {
	cause := wordedCause{message: cannotLaunch + e.Summary, pool: e.NodePool}
	var rest []string
	for _, constraint := range e.Conflict {
		cause.conflict = append(cause.conflict, constraint.Source)
		if constraint.Kind == "EC2" && constraint.Name == string(podcause.ObstacleZonalShift) {
			cause.lostZone = true
		} else {
			rest = append(rest, constraint.Statement)
		}
	}
	pool := w.best.pools[e.NodePool]
	switch {
	case cause.lostZone:
		rest = append(rest, w.change.LostZone+" is lost")
		cause.message = cannotLaunch + strings.Join(rest, ", and ") + "."
	case e.Provider != "":
		cause.message = "It is meant for nodes that are not Karpenter's, and none of them can take it. The plan does not count on more being added."
	case e.Cause == podcause.CauseUnknown || (!e.Stuck() && pool == nil):
		cause.message = noPlace
	case e.Stuck():
	case pool.Spec.Replicas != nil:
		cause.conflict = []diagnose.Source{diagnose.Pool(pool.Name).At("spec.replicas")}
		cause.message = fmt.Sprintf("No node has room for it, and NodePool %s is static: spec.replicas keeps it at %s.", pool.Name, text.Count(int(*pool.Spec.Replicas), "node"))
	case len(pool.Spec.Limits) > 0:
		cause.conflict = []diagnose.Source{diagnose.Pool(pool.Name).At("spec.limits")}
		cause.message = fmt.Sprintf("Alone it would fit NodePool %s, but not beside the other pods, with which it shares the pool's limits and its zones.", pool.Name)
	default:
		cause.message = fmt.Sprintf("Alone it would fit NodePool %s, but it gets no node beside the other pods.", pool.Name)
	}
	cause.message = text.Truncate(cause.message, podcause.MaxMessageLength)
	return cause
}

// shown is the cluster at the end, with only some pools. It lists no NodeClaims: a launch that fails today says nothing of the change.
type shown struct{ end, configuration client.Reader }

func (w *wording) showing(pools []*karpv1.NodePool) shown {
	var objects []client.Object
	for _, pool := range pools {
		// The explainer passes over a static pool, yet whether its nodes would suit the pod is the question.
		if pool.Spec.Replicas != nil {
			pool = pool.DeepCopy()
			pool.Spec.Replicas, pool.Spec.Limits = nil, nil
		}
		objects = append(objects, pool)
	}
	for _, class := range w.best.classes {
		objects = append(objects, class)
	}
	return shown{w.with.End, snapshot.Of(objects...)}
}

func (s shown) holder(object runtime.Object) client.Reader {
	switch object.(type) {
	case *karpv1.NodePool, *karpv1.NodePoolList, *awsv1.EC2NodeClass, *awsv1.EC2NodeClassList, *karpv1.NodeClaimList:
		return s.configuration
	}
	return s.end
}

func (s shown) Get(ctx context.Context, key client.ObjectKey, into client.Object, opts ...client.GetOption) error {
	return s.holder(into).Get(ctx, key, into, opts...)
}

func (s shown) List(ctx context.Context, into client.ObjectList, opts ...client.ListOption) error {
	// The explainer shares what it reads, and changes none of it.
	return s.holder(into).List(ctx, into, append([]client.ListOption{client.UnsafeDisableDeepCopy}, opts...)...)
}
