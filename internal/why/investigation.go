package why

import (
	"context"
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/offline"
	"github.com/plumbline/plumbline/internal/snapshot"
	"github.com/plumbline/plumbline/internal/swap"
	"github.com/plumbline/plumbline/pkg/explain"
)

// Pods explains the pods that a question is about.
func Pods(ctx context.Context, reader client.Reader, question Question) (Report, error) {
	cluster := snapshot.New(reader)
	pods, err := targetPods(ctx, reader, cluster, question.Namespace, question.Target)
	if err != nil {
		return Report{}, err
	}
	provider, err := question.Catalog()
	if err != nil {
		return Report{}, err
	}
	v := &investigation{reader: reader, cluster: cluster, provider: provider, ownCatalog: question.OwnCatalog}
	return v.report(ctx, question.Namespace, pods)
}

// An investigation is one run of `why`.
type investigation struct {
	reader     client.Reader
	cluster    *snapshot.Snapshot
	provider   *offline.Provider
	ownCatalog bool

	explainer *explain.Explainer
	// types is by EC2NodeClass, and unrecorded has the zones whose offerings are assumed.
	types      map[string][]*cloudprovider.InstanceType
	unrecorded []string
}

func (v *investigation) report(ctx context.Context, namespace string, pods []*corev1.Pod) (Report, error) {
	report := Report{Groups: []Group{}, Unknowns: []string{}}
	var history podHistory
	if slices.ContainsFunc(pods, podutils.IsProvisionable) {
		var err error
		if history, err = readHistory(ctx, v.reader, namespace, pods); err != nil {
			report.Unknowns = append(report.Unknowns, "what the controller has said: "+err.Error())
		}
		if err := v.open(ctx); err != nil {
			return report, err
		}
	}
	for _, alike := range lo.PartitionBy(pods, func(pod *corev1.Pod) string {
		return fmt.Sprint(explain.Shape(pod), notKarpenters(pod), history.failure(pod) != "")
	}) {
		group, err := v.group(ctx, alike, history)
		if err != nil {
			return report, err
		}
		report.Groups = append(report.Groups, group)
	}
	if v.explainer != nil {
		report.Unknowns = append(v.unknowns(), report.Unknowns...)
	}
	return report, nil
}

func (v *investigation) open(ctx context.Context) error {
	state, err := v.cluster.State(ctx)
	if err != nil {
		return snapshot.ListError("the objects that Karpenter's scheduler reads", err)
	}
	v.types = map[string][]*cloudprovider.InstanceType{}
	// If the controller cannot be seen, to assume the gate is on can only miss a cause, and never invents one.
	running := swap.FindController(ctx, v.reader)
	v.explainer, err = explain.New(ctx, explain.Cluster{Client: v.cluster, State: state, InstanceTypes: v.instanceTypes,
		ZoneIDTopology: running.Deployment == "" || running.ZoneIDTopology})
	return err
}

func (v *investigation) instanceTypes(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	name := pool.Spec.Template.Spec.NodeClassRef.Name
	if types, ok := v.types[name]; ok {
		return types, nil
	}
	var class awsv1.EC2NodeClass
	if err := v.cluster.Get(ctx, client.ObjectKey{Name: name}, &class); err != nil {
		return nil, err
	}
	types, err := v.provider.InstanceTypes(ctx, &class)
	if err != nil {
		return nil, err
	}
	for _, subnet := range class.Status.Subnets {
		if !v.provider.Recorded(subnet.ZoneID) {
			v.unrecorded = append(v.unrecorded, subnet.Zone)
		}
	}
	v.types[name] = types
	return types, nil
}

func (v *investigation) group(ctx context.Context, pods []*corev1.Pod, history podHistory) (_ Group, err error) {
	pod := pods[0]
	group := Group{Namespace: pod.Namespace, Pods: lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Name })}
	group.Explanation = explain.Explanation{Cause: explain.CauseNone, Summary: notKarpenters(pod)}
	if group.Explanation.Summary == "" {
		if group.Explanation, err = v.explainer.Explain(ctx, pod, explain.Verdict{Failure: history.failure(pod)}); err != nil {
			return group, err
		}
		if group.NodePools, err = v.explainer.Funnels(ctx, pod); err != nil {
			return group, err
		}
		group.Controller = history.explanation(pods)
	}
	group.Stuck, group.Message = group.Explanation.Stuck(), group.Explanation.Message()
	return group, nil
}

// notKarpenters says why Karpenter is not being asked for a node, or returns "".
func notKarpenters(pod *corev1.Pod) string {
	switch {
	case podutils.IsScheduled(pod):
		return fmt.Sprintf("The pod has a node: %s.", pod.Spec.NodeName)
	case len(pod.Spec.SchedulingGates) > 0:
		return fmt.Sprintf("The pod waits for its scheduling gate %s to be removed. Until then no scheduler looks at it.", pod.Spec.SchedulingGates[0].Name)
	case podutils.IsOwnedByDaemonSet(pod):
		return "The pod belongs to a DaemonSet and waits for room on its own node. Karpenter launches no node for it."
	case podutils.IsPreempting(pod):
		return fmt.Sprintf("The pod waits for other pods to leave node %s.", pod.Status.NominatedNodeName)
	case !podutils.IsProvisionable(pod):
		return fmt.Sprintf("Its scheduler, %s, has not marked the pod Unschedulable, and Karpenter waits for that.", pod.Spec.SchedulerName)
	}
	return ""
}

func (v *investigation) unknowns() []string {
	unknowns := []string{
		"EC2's capacity, quotas, prices and free addresses, and zonal shifts",
		"the controller's settings and NodeOverlays; the defaults were assumed",
	}
	if !v.ownCatalog {
		unknowns = append(unknowns, "instance types that are not in the embedded catalogue of us-east-1; see --instance-types")
	}
	if zones := slices.Compact(slices.Sorted(slices.Values(v.unrecorded))); len(zones) > 0 {
		unknowns = append(unknowns, fmt.Sprintf("which types EC2 offers in %s; all were assumed", strings.Join(zones, ", ")))
	}
	return unknowns
}
