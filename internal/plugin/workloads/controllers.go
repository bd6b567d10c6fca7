// Package workloads is what Kubernetes does with a workload's manifest: the merge, the controller and the admission of
// its pods. It reads no cluster, and changes none of its arguments.
package workloads

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// MostPods is as many as Kubernetes supports in a cluster.
const MostPods = 150_000

// ErrTooManyPods is for all the workloads of one Controllers together.
var ErrTooManyPods = fmt.Errorf("the change makes more than %d pods, which is the most that a plan takes", MostPods)

// Known are the objects of one kind.
type Known[T client.Object] struct {
	// Live are the cluster's. Applied are the input's, which take the place of those.
	Live, Applied map[types.NamespacedName]T
	// Unlisted is set if the cluster's could not be read.
	Unlisted bool
}

func (k Known[T]) get(namespace, name string) (T, bool) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	if o, applied := k.Applied[key]; applied {
		return o, true
	}
	o, live := k.Live[key]
	return o, live
}

// in returns those of a namespace, in order of name.
func (k Known[T]) in(namespace string) []T {
	all := lo.Filter(lo.Values(lo.Assign(k.Live, k.Applied)), func(o T, _ int) bool { return o.GetNamespace() == namespace })
	slices.SortFunc(all, func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return all
}

// Cluster is all that the controllers and admission go by.
type Cluster struct {
	Pods            []*corev1.Pod
	LimitRanges     Known[*corev1.LimitRange]
	RuntimeClasses  Known[*nodev1.RuntimeClass]
	PriorityClasses Known[*schedulingv1.PriorityClass]
	StorageClasses  Known[*storagev1.StorageClass]
	Claims          Known[*corev1.PersistentVolumeClaim]
	Volumes         Known[*corev1.PersistentVolume]
}

// Controllers play one change, workload by workload.
type Controllers struct {
	Cluster
	// active has each pod that a controller counts, under its owner and under its Deployment.
	active map[podspec.Ref][]*corev1.Pod
	// made counts the new pods, and claimed has the claims that an Effect has brought.
	made    int
	claimed map[types.NamespacedName]bool
	// schedulers has the name of each that has given a pod a node.
	schedulers map[string]bool
}

// NewControllers indexes the cluster's pods.
func NewControllers(cluster Cluster) *Controllers {
	c := &Controllers{Cluster: cluster, active: map[podspec.Ref][]*corev1.Pod{}, claimed: map[types.NamespacedName]bool{}}
	c.schedulers = map[string]bool{"": true, corev1.DefaultSchedulerName: true}
	for _, pod := range cluster.Pods {
		if pod.Spec.NodeName != "" {
			c.schedulers[pod.Spec.SchedulerName] = true
		}
		if !podutils.IsActive(pod) {
			continue
		}
		refs := []podspec.Ref{podspec.Workload(pod)}
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			refs = append(refs, podspec.Ref{Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name})
			if run := scheduledRun.FindStringSubmatch(owner.Name); run != nil && owner.Kind == "Job" {
				refs = append(refs, podspec.Ref{Kind: "CronJob", Namespace: pod.Namespace, Name: run[1]})
			}
		}
		for _, ref := range lo.Uniq(refs) {
			c.active[ref] = append(c.active[ref], pod)
		}
	}
	return c
}

// Afresh returns controllers for another change to the same cluster.
func (c *Controllers) Afresh() *Controllers {
	return &Controllers{Cluster: c.Cluster, active: c.active, schedulers: c.schedulers, claimed: map[types.NamespacedName]bool{}}
}

// Effect is what follows from a change to one workload.
type Effect struct {
	rehearsal.Rollout
	// DaemonPod is set for a DaemonSet that is new, or has a new template.
	DaemonPod *corev1.Pod
	// Restarts is set if a new template, or new ordinals, replace pods that run today.
	Restarts bool
	// Rejected is why admission refuses the new pods. The old ones then stay.
	Rejected *Fault
	// Notes are sentences.
	Notes []string
}

// Moves tells whether the rollout makes or removes a pod.
func (e Effect) Moves() bool { return len(e.Dropped)+len(e.Old)+len(e.New) > 0 }

// play is one workload's turn.
type play struct {
	*Controllers
	Effect
	podspec.Ref
	live, after client.Object
	// pods are today's, and sample is the newest of them, if there is one.
	pods   []*corev1.Pod
	sample *corev1.Pod
	// changed is set if the template is new.
	changed bool
}

// Play takes a nil live for a workload that is new, and a nil after for one that is deleted.
func (c *Controllers) Play(live, after client.Object) (Effect, error) {
	either := cmp.Or(after, live)
	p := &play{Controllers: c, live: live, after: after, Ref: podspec.Ref{Kind: snapshot.KindOf(either).Kind, Namespace: either.GetNamespace(), Name: either.GetName()}}
	if p.pods = c.active[p.Ref]; after == nil {
		return Effect{Rollout: rehearsal.Rollout{Dropped: p.pods}}, nil
	}
	// Then its kind could not be listed, and the pods are all that shows its count.
	if count := replicasField(after); live == nil && count != nil && *count == nil && len(p.pods) > 0 {
		after = withReplicas(after, len(p.pods))
	}
	p.after, p.changed = after, live == nil || !SameTemplate(live, after)
	p.sample = lo.MaxBy(p.pods, func(a, b *corev1.Pod) bool { return b.CreationTimestamp.Before(&a.CreationTimestamp) })
	var err error
	switch after := after.(type) {
	case *appsv1.Deployment:
		err = p.deployment(after)
	case *appsv1.StatefulSet:
		err = p.statefulSet(after)
	case *appsv1.DaemonSet:
		p.daemonSet(after)
	case *batchv1.Job:
		err = p.job(after)
	case *batchv1.CronJob:
		err = p.cronJob(after)
	case *corev1.Pod:
		p.barePod(after)
	default:
		// A ReplicaSet or a ReplicationController leaves its pods as they are, whatever its template.
		err = p.resize(func() *corev1.Pod { return p.prototype(after, p.owner(), nil) })
	}
	p.doubtScheduling()
	if p.Notes = lo.Uniq(p.Notes); p.Rejected != nil || err != nil {
		return Effect{Rejected: p.Rejected}, err
	}
	return p.Effect, err
}

func (p *play) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// doubtScheduling notes what new pods wait for, if nothing in the cluster shows that it ever comes.
func (p *play) doubtScheduling() {
	pod := cmp.Or(p.DaemonPod, lo.FirstOrEmpty(p.New))
	if pod == nil || pod.Spec.NodeName != "" {
		return
	}
	if !p.schedulers[pod.Spec.SchedulerName] {
		p.note("Its pods stay Pending unless scheduler %s runs, and no pod in the cluster has been scheduled by it. The plan takes it to run.", text.Quote(pod.Spec.SchedulerName))
	}
	gates := pod.Spec.SchedulingGates
	if slices.ContainsFunc(p.pods, func(today *corev1.Pod) bool { return today.Spec.NodeName != "" }) {
		gates = lo.Without(gates, podspec.Template(p.live).Spec.SchedulingGates...)
	}
	for _, gate := range gates {
		p.note("Its pods stay Pending until something removes the scheduling gate %s. The plan takes that to happen.", text.Quote(gate.Name))
	}
}

// reserve must be called before that many pods are made.
func (p *play) reserve(count int) error {
	if p.made += max(count, 0); p.made > MostPods {
		return ErrTooManyPods
	}
	return nil
}

func (p *play) uid(kind, name string) types.UID {
	return types.UID("planned/" + kind + "/" + p.Namespace + "/" + name)
}

// owner is the workload itself.
func (p *play) owner() *metav1.OwnerReference {
	owner := metav1.NewControllerRef(p.after, snapshot.KindOf(p.after))
	if owner.UID = p.uid(p.Kind, p.Name); p.live != nil {
		owner.UID = p.live.GetUID()
	}
	return owner
}

// newRevision stands for the hash of a new template. It need only differ from today's, and be the same from a snapshot.
func (p *play) newRevision() string {
	hash := fnv.New32a()
	hash.Write([]byte(p.uid(p.Kind, p.Name)))
	return rand.SafeEncodeString(strconv.FormatUint(uint64(hash.Sum32()), 10))
}

// add makes a pod that shares memory with the prototype.
func (p *play) add(prototype *corev1.Pod, name string) *corev1.Pod {
	pod := *prototype
	pod.Name, pod.UID = name, p.uid(p.Kind, name)
	p.New = append(p.New, &pod)
	return &pod
}

// addAlike makes pods with names that Kubernetes would not give: its suffixes have no vowel.
func (p *play) addAlike(count int, prototype func() *corev1.Pod) error {
	if err := p.reserve(count); err != nil || count <= 0 {
		return err
	}
	pod := prototype()
	for i := range count {
		p.bringClaims(p.add(pod, fmt.Sprintf("%s-new%d", pod.OwnerReferences[0].Name, i+1)))
	}
	return nil
}

func (p *play) daemonSet(after *appsv1.DaemonSet) {
	if !p.changed {
		return
	}
	tolerant := after.DeepCopy()
	tolerant.Spec.Template.Spec = podspec.NextDaemonPod(after).Spec
	p.DaemonPod = p.prototype(tolerant, p.owner(), map[string]string{appsv1.ControllerRevisionHashLabelKey: p.newRevision()})
	p.DaemonPod.Name, p.DaemonPod.UID = p.Name, p.uid(p.Kind, p.Name)
	if len(p.pods) > 0 && after.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
		p.note("Its strategy is OnDelete. The plan counts its pods as they will be once they have been deleted.")
	} else {
		p.Restarts = len(p.pods) > 0
	}
}

func (p *play) barePod(after *corev1.Pod) {
	if p.live == nil && len(p.pods) == 0 {
		p.Passing = cmp.Or(after.Spec.RestartPolicy, corev1.RestartPolicyAlways) != corev1.RestartPolicyAlways
		p.bringClaims(p.add(p.prototype(after, nil, nil), p.Name))
	}
}
