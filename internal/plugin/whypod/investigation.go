package whypod

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/plan"
)

// An investigation is one run of `why`.
type investigation struct {
	Question
	*cluster.Picture
	history podHistory

	// These are set once a pod needs them.
	facts     podcause.Cluster
	explainer *podcause.Explainer
	estimator func() (*plan.Estimator, error)
	// unread has what could not be read, and why.
	unread []string
}

// Pods explains the pods that a question is about, and the workloads that cannot create theirs.
func Pods(ctx context.Context, picture *cluster.Picture, question Question) (Report, error) {
	v := &investigation{Question: question, Picture: picture}
	s, err := v.readScope(ctx)
	if apierrors.IsNotFound(err) && s.kind == "Pod" {
		if evictions := v.evictions(ctx, s); len(evictions) > 0 {
			return Report{Groups: []Group{}, Evictions: evictions, Gone: true, Unknowns: lo.Uniq(v.unread)}, nil
		}
	}
	if err != nil {
		return Report{}, err
	}
	if !lo.EveryBy(s.pods, podutils.IsScheduled) {
		v.history, err = readHistory(ctx, v.Direct, v.Namespace, s.pods)
		v.note("what the controller has said", err)
	}
	groups, err := v.groups(ctx, s.pods)
	assumed := v.assumptions(ctx)
	if apierrors.IsForbidden(err) {
		v.note("nodes, NodePools and the rest of the cluster, so the answer rests on the pods' events", err)
		groups, assumed, err = v.fromEvents(s.pods), nil, nil
	}
	if err != nil {
		return Report{}, err
	}
	groups = append(groups, v.failedCreates(ctx, s.selector)...)
	report := Report{Groups: append([]Group{}, groups...), Evictions: v.evictions(ctx, s)}
	report.Unread = lo.Uniq(v.unread)
	report.Unknowns = append(append([]string{}, assumed...), report.Unread...)
	markLeaving(s, &report)
	return report, nil
}

// note records a read that failed, and that the answer can do without.
func (v *investigation) note(what string, err error) {
	if err != nil {
		v.unread = append(v.unread, what+": "+err.Error())
	}
}

func (v *investigation) groups(ctx context.Context, pods []*corev1.Pod) ([]Group, error) {
	var groups []Group
	partition := v.partition(pods)
	if v.Brief > 0 && len(partition) > v.Brief {
		slices.SortStableFunc(partition, func(a, b []*corev1.Pod) int { return len(b) - len(a) })
		partition, groups = partition[:v.Brief], v.fromEvents(slices.Concat(partition[v.Brief:]...))
	}
	for i, alike := range partition {
		if v.Progress != nil {
			v.Progress(fmt.Sprintf("Explaining pods: %d of %d workloads", i, len(partition)))
		}
		group, err := v.group(ctx, alike)
		if snapshot.IsReadFailure(err) {
			return nil, err
		}
		// A bad object costs only the answers that rest on it.
		if err != nil {
			unknown := podcause.Unknown(podcause.Observed{Failure: v.failure(alike[0])})
			unknown.Summary += fmt.Sprintf(" The search failed while %v.", err)
			group = newGroup(alike, unknown)
		}
		groups = append(groups, group)
	}
	return groups, nil
}

// partition puts the oldest pod of each group first, since a younger one may be too new to judge.
func (v *investigation) partition(pods []*corev1.Pod) [][]*corev1.Pod {
	groups := lo.PartitionBy(pods, func(pod *corev1.Pod) string {
		return fmt.Sprint(podcause.Shape(pod), otherWait(pod), v.failure(pod) != "")
	})
	for _, alike := range groups {
		slices.SortStableFunc(alike, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	}
	return groups
}

func (v *investigation) open(ctx context.Context) error {
	if v.explainer != nil {
		return nil
	}
	state, err := v.State(ctx)
	if err != nil {
		return snapshot.ListError("the objects that Karpenter's scheduler reads", err)
	}
	for _, bad := range v.Unusable(&karpv1.NodePool{}, &awsv1.EC2NodeClass{}, &karpv1.NodeClaim{}) {
		v.unread = append(v.unread, "what turns on an object that was left out. "+bad.String())
	}
	v.estimator = sync.OnceValues(func() (*plan.Estimator, error) { return plan.NewEstimator(ctx, v.Snapshot, v.Controller) })
	if v.facts, err = Facts(ctx, v.Picture, state); err != nil {
		return err
	}
	v.facts.LimitRanges = v.limitRanges()
	v.explainer, err = podcause.New(ctx, v.facts)
	return err
}

func (v *investigation) limitRanges() func(context.Context, string) []corev1.LimitRange {
	var byNamespace map[string][]corev1.LimitRange
	return func(ctx context.Context, namespace string) []corev1.LimitRange {
		if byNamespace == nil {
			var list corev1.LimitRangeList
			v.note("the defaults that LimitRanges give", v.Direct.List(ctx, &list))
			byNamespace = lo.GroupBy(list.Items, func(r corev1.LimitRange) string { return r.Namespace })
		}
		return byNamespace[namespace]
	}
}

func (v *investigation) group(ctx context.Context, pods []*corev1.Pod) (Group, error) {
	pod := pods[0]
	if podutils.IsScheduled(pod) || len(pod.Spec.SchedulingGates) > 0 {
		return newGroup(pods, v.explainWait(pod, otherWait(pod))), nil
	}
	if err := v.open(ctx); err != nil {
		return Group{}, err
	}
	wait := otherWait(pod)
	verdict := podcause.Observed{Failure: v.failure(pod), Unmarked: wait.summary != ""}
	e, err := v.explainer.Explain(ctx, pod, verdict)
	if err != nil {
		return Group{}, err
	}
	switch bad := v.Unusable(&karpv1.NodePool{}, &awsv1.EC2NodeClass{}); {
	case e.Stuck() && e.Cause != podcause.CauseVolume && len(bad) > 0:
		// The pod may be meant for the pool that was left out, and a fix to another would then be wrong.
		e = podcause.Explanation{Cause: podcause.CauseUnknown, Workload: e.Workload, Summary: fmt.Sprintf("%s. Without it: %s", bad[0], e.Summary)}
	case e.Stuck() && v.Brief > 0:
		e.Fixes = nil
	case e.Stuck():
		e.Fixes = v.review(ctx, pod, e)
		e.Summary = strings.Join(lo.Compact([]string{e.Summary, v.claimErrors(ctx, pod, e)}), " ")
	case e.TooEarly:
	case verdict.Unmarked:
		e = v.explainWait(pod, v.byNominatedNode(ctx, pod, wait))
	default:
		e = v.overdue(pod, e)
	}
	group := newGroup(pods, e)
	if group.Controller = v.history.explanation(pods); !verdict.Unmarked && v.Brief == 0 {
		group.NodePools, err = v.explainer.Funnels(ctx, pod)
	}
	return group, err
}

func newGroup(pods []*corev1.Pod, e podcause.Explanation) Group {
	return Group{Namespace: pods[0].Namespace, Pods: lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Name }),
		Stuck: e.Stuck(), Message: e.Message(), Explanation: e}
}

// assumptions are what the simulation could not know.
func (v *investigation) assumptions(ctx context.Context) []string {
	if v.explainer == nil {
		return nil
	}
	unknowns := append(v.Unknowns(), "EC2's quotas and free addresses, and its capacity for what Karpenter has yet to ask for")
	if !v.facts.Recording.Exact {
		unknowns = append(unknowns, "instance types that are not in the embedded catalogue of us-east-1; see --instance-types")
	}
	provider, list := lo.Must(v.Types(ctx)), lo.T2(v.Prices()).A
	var assumed []string
	for _, class := range lo.Must(v.Fleet(ctx)).Classes {
		assumed = append(assumed, lo.FilterMap(class.Status.Subnets, func(subnet awsv1.Subnet, _ int) (string, bool) {
			return subnet.Zone, !provider.Recorded(subnet.ZoneID) && !list.Covers(subnet.Zone)
		})...)
	}
	if zones := slices.Compact(slices.Sorted(slices.Values(assumed))); len(zones) > 0 {
		unknowns = append(unknowns, fmt.Sprintf("which types EC2 offers in %s; all were assumed", strings.Join(zones, ", ")))
	}
	return unknowns
}
