package whypod

import (
	"context"
	"fmt"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/text"
)

// An investigation is one run of `why`.
type investigation struct {
	Question
	*cluster.Picture
	history podHistory

	// These are set once a pod needs them.
	facts     podcause.Cluster
	explainer *podcause.Explainer
	// refusals has EC2's, by the kind and name of the object that was told.
	refusals map[string][]corev1.Event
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
	assumed := v.assumptions(ctx, groups)
	if apierrors.IsForbidden(err) {
		v.note("nodes, NodePools and the rest of the cluster, so the answer rests on the pods' events", err)
		groups, assumed, err = v.fromEvents(s.pods), nil, nil
	}
	if err != nil {
		return Report{}, err
	}
	groups = append(groups, v.failedCreates(ctx, s.selector)...)
	markAdvice(groups)
	report := Report{Groups: append([]Group{}, groups...), Evictions: v.evictions(ctx, s)}
	report.Unread = lo.Uniq(v.unread)
	report.Unknowns = append(append([]string{}, assumed...), report.Unread...)
	markLeaving(s, &report)
	return report, nil
}

// note records a read that failed, and that the answer can do without.
func (v *investigation) note(what string, err error) {
	if err != nil {
		v.unread = append(v.unread, what+": "+text.Truncate(err.Error(), podcause.MostQuoted))
	}
}

func (v *investigation) progress(format string, args ...any) {
	if v.Progress != nil {
		v.Progress(fmt.Sprintf(format, args...))
	}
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
	if v.facts, err = Facts(ctx, v.Picture, state); err != nil {
		return err
	}
	v.facts.LimitRanges, v.facts.CombineFixes = v.limitRanges(), v.Brief == 0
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
	verdict := podcause.Observed{Failure: v.failure(pod), LaunchError: v.launchError(ctx, pods), Alike: len(pods), Unmarked: wait.summary != ""}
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
		e.Summary = strings.Join(lo.Compact([]string{e.Summary, v.claimErrors(ctx, pod, e)}), " ")
	case e.TooEarly:
	case verdict.Unmarked:
		e = v.explainWait(pod, v.byNominatedNode(ctx, pod, wait))
	case e.Provider == podcause.ProviderNodeGroup && v.awaitsAbsentGroup(ctx, pods):
		e = v.explainAbsentGroup(pod, e)
	default:
		e = v.overdue(pod, e)
	}
	group := newGroup(pods, e)
	group.Controller, group.searched = v.history.explanation(pods), !verdict.Unmarked
	return group, nil
}

func newGroup(pods []*corev1.Pod, e podcause.Explanation) Group {
	return Group{Namespace: pods[0].Namespace, Pods: lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Name }),
		Stuck: e.Stuck(), Message: e.Message(), Explanation: e, pods: pods}
}
