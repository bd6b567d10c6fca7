package rollout_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
)

// A world is one pool. A node is named for its zone, as a1 is in zone a, and so is its claim. The record is kept only as
// the annotation's text, so each step of a test is also a restart.
type world struct {
	*WithT
	now           time.Time
	revision      string
	notReady      string
	notReadySince time.Time
	pool          *karpv1.NodePool
	claims        []*karpv1.NodeClaim
	pods          []*corev1.Pod
	queued        map[string]bool
	// held nodes are no candidates, and replicas is what each ReplicaSet wants.
	held     []string
	replicas map[string]int
}

// newWorld has drifted nodes, each with a Ready pod of the ReplicaSet web, and a roll that may begin.
func newWorld(t *testing.T, mode apis.RolloutMode, nodes ...string) *world {
	w := &world{WithT: NewWithT(t), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), revision: "1", pool: &karpv1.NodePool{}, queued: map[string]bool{}, replicas: map[string]int{"web": len(nodes)}}
	w.pool.Annotations = map[string]string{apis.RolloutAnnotation: string(mode)}
	for _, name := range nodes {
		w.set(w.node(name), karpv1.ConditionTypeDrifted)
		w.pod("ReplicaSet/web", name, isReady)
	}
	w.now = w.now.Add(24 * time.Hour)
	w.wait(0)
	w.wait(rollout.SettleTime)
	return w
}

func (w *world) set(claim *karpv1.NodeClaim, conditions ...string) {
	for _, condition := range conditions {
		claim.Status.Conditions = append(claim.Status.Conditions, status.Condition{Type: condition, Status: metav1.ConditionTrue, LastTransitionTime: metav1.NewTime(w.now)})
	}
}

func (w *world) launch(name string) *karpv1.NodeClaim {
	claim := &karpv1.NodeClaim{}
	claim.Name, claim.CreationTimestamp, claim.Labels = name, metav1.NewTime(w.now), map[string]string{awsv1.LabelTopologyZoneID: name[:1]}
	w.claims = append(w.claims, claim)
	return claim
}

func (w *world) node(name string) *karpv1.NodeClaim {
	claim := w.launch(name)
	claim.Status.NodeName = name
	w.set(claim, karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized)
	return claim
}

func (w *world) claim(name string) *karpv1.NodeClaim {
	return lo.Must(lo.Find(w.claims, func(c *karpv1.NodeClaim) bool { return c.Name == name }))
}

func (w *world) undrift(names ...string) {
	for _, name := range names {
		claim := w.claim(name)
		claim.Status.Conditions = slices.DeleteFunc(claim.Status.Conditions, func(c status.Condition) bool { return c.Type == karpv1.ConditionTypeDrifted })
	}
}

type podState func(*corev1.Pod, time.Time)

func isReady(pod *corev1.Pod, now time.Time) {
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now)}}}
}

func isUnready(pod *corev1.Pod, _ time.Time) { pod.Status = corev1.PodStatus{Phase: corev1.PodRunning} }

func crashes(pod *corev1.Pod, _ time.Time) {
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{
		{RestartCount: 3, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}},
	}}
}

func inPhase(phase corev1.PodPhase) podState {
	return func(pod *corev1.Pod, _ time.Time) { pod.Status = corev1.PodStatus{Phase: phase} }
}

// pod takes its owner as Kind/name, or "".
func (w *world) pod(owner, node string, state podState) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{}}}}
	pod.Namespace, pod.Name, pod.CreationTimestamp = "shop", fmt.Sprint("pod-", len(w.pods)), metav1.NewTime(w.now)
	if kind, name, owned := strings.Cut(owner, "/"); owned {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, Controller: new(true)}}
	}
	state(pod, w.now)
	w.pods = append(w.pods, pod)
	return pod
}

func (w *world) facts() rollout.Facts {
	return rollout.Facts{
		Now: w.now, Revision: w.revision, NotReady: w.notReady, NotReadySince: w.notReadySince, Claims: w.claims,
		Queued: func(claim *karpv1.NodeClaim) bool { return w.queued[claim.Name] },
		PodsOn: func(node string) []*corev1.Pod {
			return lo.Filter(w.pods, func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName == node })
		},
		PodsOf: func(owner rollout.Owner) []*corev1.Pod {
			return lo.Filter(w.pods, func(pod *corev1.Pod, _ int) bool { found, _ := rollout.OwnerOf(pod); return found == owner })
		},
		Replicas: func(owner rollout.Owner) (int, bool) { return w.replicas[owner.Name], owner.Kind == "ReplicaSet" },
	}
}

func (w *world) record() *rollout.Record { return rollout.RecordOf(w.pool) }

func (w *world) store(record *rollout.Record) {
	if delete(w.pool.Annotations, apis.RolloutRecordAnnotation); record != nil {
		w.pool.Annotations[apis.RolloutRecordAnnotation] = record.String()
	}
}

// wait advances the roll now, and again after the time.
func (w *world) wait(d time.Duration) {
	w.store(rollout.Advance(w.record(), w.facts()))
	w.now = w.now.Add(d)
	w.store(rollout.Advance(w.record(), w.facts()))
}

func (w *world) turn() rollout.Turn {
	if w.record() == nil {
		return rollout.Turn{}
	}
	candidates := lo.Filter(w.claims, func(claim *karpv1.NodeClaim, _ int) bool { return !slices.Contains(w.held, claim.Name) })
	return w.record().Next(w.facts(), w.pool, candidates, 3-len(w.record().Steps))
}

// next returns the nodes that may go, with a budget of three.
func (w *world) next() []string {
	return lo.Map(w.turn().Claims, func(claim *karpv1.NodeClaim, _ int) string { return claim.Name })
}

// begin starts the steps of the nodes that may go, and expects them to be the given ones.
func (w *world) begin(names ...string) {
	w.Expect(w.next()).To(Equal(names))
	mode, _ := apis.RolloutModeOf(w.pool)
	w.store(w.record().Begin(w.facts(), mode, w.turn().Claims...))
	for _, name := range names {
		w.queued[name] = true
	}
}

// drain deletes a node and its pods.
func (w *world) drain(name string) {
	w.claim(name).DeletionTimestamp = new(metav1.NewTime(w.now))
	w.wait(time.Second)
	w.pods = slices.DeleteFunc(w.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == name })
	w.claims = slices.DeleteFunc(w.claims, func(claim *karpv1.NodeClaim) bool { return claim.Name == name })
}

// replace carries out a step, and returns the successor of the node's pod of web.
func (w *world) replace(name string, state podState) *corev1.Pod {
	w.node(name + "-new")
	w.drain(name)
	return w.pod("ReplicaSet/web", name+"-new", state)
}

// succeed begins steps, and carries them out well.
func (w *world) succeed(names ...string) {
	w.begin(names...)
	for _, name := range names {
		w.replace(name, isReady)
	}
	w.wait(10 * time.Second)
}

// evidence is "" unless the roll is halted.
func (w *world) evidence() string { return lo.FromPtr(lo.FromPtr(w.record()).Halt).Evidence }
