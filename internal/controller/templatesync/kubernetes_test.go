package templatesync

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// kubernetes is the state of the stand-ins for EC2, the kubelets, kube-scheduler and the workloads' controllers.
// Every pod takes one CPU, so that how kube-scheduler packs them does not decide who is left over.
type kubernetes struct {
	names *atomic.Int32
	// workloads have one pod each, of the same name, which is made again once it has gone.
	workloads []*corev1.Pod
	// due is when each node next joins, becomes ready, or has a pod evicted.
	due map[string]time.Time
	// slowest is the most ticks that any of those takes.
	slowest   int
	preempted map[string]bool
}

const tick = 5 * time.Second

func listAll[L client.ObjectList](w *world, into L) L {
	lo.Must0(w.api.List(w.ctx, into))
	return into
}

func (w *world) claims() []*karpv1.NodeClaim {
	return lo.ToSlicePtr(listAll(w, &karpv1.NodeClaimList{}).Items)
}
func (w *world) nodes() []*corev1.Node { return lo.ToSlicePtr(listAll(w, &corev1.NodeList{}).Items) }
func (w *world) pods() []*corev1.Pod   { return lo.ToSlicePtr(listAll(w, &corev1.PodList{}).Items) }

func (w *world) name(kind string) string {
	return fmt.Sprintf("%s-%03d", kind, w.names.Add(1))
}

func (w *world) takeTime(node string) {
	w.due[node] = w.clock.Now().Add(time.Duration(w.random.IntN(w.slowest+1)) * tick)
}

func leaving(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == karpv1.DisruptedTaintKey })
}

func (w *world) storeClaim(claim *karpv1.NodeClaim) {
	status := claim.Status
	lo.Must0(w.api.Update(w.ctx, claim))
	claim.Status = status
	lo.Must0(w.api.Status().Update(w.ctx, claim))
}

// launch gives each new claim the smallest type that it allows.
func (w *world) launch() {
	for _, claim := range w.claims() {
		if claim.Status.ProviderID != "" {
			continue
		}
		allowed := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...).Get(corev1.LabelInstanceTypeStable)
		chosen, _ := lo.Find(lo.Must(cloud{}.GetInstanceTypes(w.ctx, nil)), func(it *cloudprovider.InstanceType) bool {
			return allowed.Has(it.Name) && resources.Fits(claim.Spec.Resources.Requests, it.Capacity)
		})
		for key, requirement := range chosen.Requirements {
			claim.Labels[key] = requirement.Any()
		}
		claim.Status.ProviderID, claim.Status.Capacity, claim.Status.Allocatable = "aws:///"+claim.Name, chosen.Capacity, chosen.Capacity
		claim.StatusConditions().SetTrue(karpv1.ConditionTypeLaunched)
		w.storeClaim(claim)
		w.takeTime(claim.Name)
	}
}

// runNodes takes each node a step further: it joins with its startup taint, becomes ready, and is drained a pod at a time.
func (w *world) runNodes() {
	for _, claim := range w.claims() {
		node := &corev1.Node{}
		joined := w.api.Get(w.ctx, client.ObjectKey{Name: claim.Name}, node) == nil
		switch {
		case w.clock.Now().Before(w.due[claim.Name]):
			continue
		case !claim.DeletionTimestamp.IsZero():
			w.drain(claim, node)
		case !joined:
			w.join(claim)
		case node.Labels[karpv1.NodeInitializedLabelKey] == "":
			node.Labels[karpv1.NodeInitializedLabelKey] = "true"
			node.Spec.Taints = lo.Without(node.Spec.Taints, claim.Spec.StartupTaints...)
			lo.Must0(w.api.Update(w.ctx, node))
			claim.StatusConditions().SetTrue(karpv1.ConditionTypeInitialized)
			claim.Status.LastPodEventTime = metav1.NewTime(w.clock.Now())
			w.storeClaim(claim)
		default:
			continue
		}
		w.takeTime(claim.Name)
	}
}

func (w *world) join(claim *karpv1.NodeClaim) {
	lo.Must0(w.api.Create(w.ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: claim.Name, Annotations: maps.Clone(claim.Annotations),
			Labels: lo.Assign(claim.Labels, map[string]string{karpv1.NodeRegisteredLabelKey: "true", corev1.LabelHostname: claim.Name}),
		},
		Spec: corev1.NodeSpec{ProviderID: claim.Status.ProviderID, Taints: slices.Concat(claim.Spec.Taints, claim.Spec.StartupTaints)},
		Status: corev1.NodeStatus{Capacity: claim.Status.Capacity, Allocatable: claim.Status.Allocatable,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}))
	claim.Status.NodeName = claim.Name
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
	w.storeClaim(claim)
}

func (w *world) taintLeaving(node *corev1.Node) {
	if !leaving(node) {
		node.Spec.Taints = append(node.Spec.Taints, karpv1.DisruptedNoScheduleTaint)
		lo.Must0(w.api.Update(w.ctx, node))
	}
}

func (w *world) drain(claim *karpv1.NodeClaim, node *corev1.Node) {
	w.taintLeaving(node)
	pods := podsOn(w.pods(), node)
	if pod, found := lo.Find(pods, isWorkload); found {
		w.deletePod(pod)
		return
	}
	for _, pod := range pods {
		w.deletePod(pod)
	}
	claim.Finalizers = nil
	lo.Must0(w.api.Update(w.ctx, claim))
	lo.Must0(w.api.Delete(w.ctx, node))
	w.state.DeleteNodeClaim(claim.Name)
	w.state.DeleteNode(node.Name)
}

func (w *world) deletePod(pod *corev1.Pod) {
	lo.Must0(w.api.Delete(w.ctx, pod))
	w.state.DeletePod(client.ObjectKeyFromObject(pod))
	if w.ours {
		w.sync.podDeleted(w.ctx, pod)
	}
}

func isWorkload(pod *corev1.Pod) bool { return !podutils.IsOwnedByDaemonSet(pod) }

func podsOn(pods []*corev1.Pod, node *corev1.Node) []*corev1.Pod {
	return lo.Filter(pods, func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName == node.Name })
}

func full(pods []*corev1.Pod, node *corev1.Node) bool {
	return int64(len(podsOn(pods, node))) >= node.Status.Allocatable.Cpu().Value()
}

// runWorkloads makes the pods that are missing.
func (w *world) runWorkloads() {
	pods := w.pods()
	for _, workload := range w.workloads {
		if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == workload.Name }) {
			pod := workload.DeepCopy()
			pod.Status = corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}}
			lo.Must0(w.api.Create(w.ctx, pod))
		}
	}
}

// runDaemonSets makes and binds their pods. A LimitRange gives each a CPU, and they preempt to get it.
func (w *world) runDaemonSets() {
	for _, set := range listAll(w, &appsv1.DaemonSetList{}).Items {
		pods := w.pods()
		for _, node := range w.nodes() {
			pod := templatetest.DaemonPod(&set, node.Name, "cpu=1")
			if !w.suits(pod, node) || !lo.EveryBy(podsOn(pods, node), isWorkload) {
				continue
			}
			if full(pods, node) {
				victim := podsOn(pods, node)[0]
				w.preempted[victim.Name] = true
				w.deletePod(victim)
			}
			lo.Must0(w.api.Create(w.ctx, pod))
		}
	}
}

func (w *world) schedule() {
	pods, nodes := w.pods(), w.nodes()
	w.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	for _, pod := range podsOn(pods, &corev1.Node{}) {
		if node, found := lo.Find(nodes, func(node *corev1.Node) bool { return w.takes(pods, pod, node) }); found {
			w.bind(pod, node)
		}
	}
}

func (w *world) takes(pods []*corev1.Pod, pod *corev1.Pod, node *corev1.Node) bool {
	return !node.Spec.Unschedulable && !full(pods, node) && scheduling.Taints(node.Spec.Taints).ToleratesPod(pod) == nil && w.suits(pod, node)
}

func (w *world) bind(pod *corev1.Pod, node *corev1.Node) {
	pod.Spec.NodeName = node.Name
	lo.Must0(w.api.Update(w.ctx, pod))
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning}
	lo.Must0(w.api.Status().Update(w.ctx, pod))
}

// suits is what a kubelet checks when it starts a pod, or starts again.
func (w *world) suits(pod *corev1.Pod, node *corev1.Node) bool {
	for _, source := range pod.Spec.Volumes {
		stored := &corev1.PersistentVolume{}
		lo.Must0(w.api.Get(w.ctx, client.ObjectKey{Name: source.PersistentVolumeClaim.ClaimName}, stored))
		if volume.CheckNodeAffinity(stored, node.Labels) != nil {
			return false
		}
	}
	return lo.Must(nodeaffinity.GetRequiredNodeAffinity(pod).Match(node))
}

// survivors are the workloads that were never preempted, and whose pods would outlast a restart of their kubelets.
func (w *world) survivors() []string {
	nodes := lo.KeyBy(w.nodes(), (*corev1.Node).GetName)
	return lo.FilterMap(w.pods(), func(pod *corev1.Pod, _ int) (string, bool) {
		node := nodes[pod.Spec.NodeName]
		return pod.Name, isWorkload(pod) && !w.preempted[pod.Name] && node != nil && w.suits(pod, node)
	})
}
