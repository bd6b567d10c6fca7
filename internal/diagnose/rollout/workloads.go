package rollout

// This file tells whether the pods that a roll has moved came back.

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/text"
)

const (
	// slowAfter is how long moved pods may take to be Ready before the roll waits for them.
	slowAfter = 30 * time.Second
	// watchTime is how long a workload that is back is still watched, in case that its pods crash later.
	watchTime = 5 * time.Minute
	// clockSkew is allowed between the controller and the API server.
	clockSkew = 2 * time.Second
	// mostWorkloads keeps the record far below the 256 KiB that an object's annotations may have.
	mostWorkloads = 400
)

// An Owner is a pod's controller. For a Deployment that is the ReplicaSet, so a bad release during a roll halts nothing.
type Owner struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (o Owner) String() string { return o.Kind + " " + o.Namespace + "/" + o.Name }

// OwnerOf returns false for a bare pod.
func OwnerOf(pod *corev1.Pod) (Owner, bool) {
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
		return Owner{ref.Kind, pod.Namespace, ref.Name}, true
	}
	return Owner{}, false
}

// State is how far a workload's pods have come.
type State string

// The states.
const (
	// Leaving has pods on a node that is going, and none that is overdue elsewhere.
	Leaving  State = "Leaving"
	Starting State = "Starting"
	Slow     State = "Slow"
	Back     State = "Back"
)

// A Workload had Ready pods on a node whose step has begun.
type Workload struct {
	Owner
	Since time.Time `json:"since"`
	// Ready is how many of its pods were Ready then, on any node. Unready is how many of those to be moved were not.
	Ready   int   `json:"ready"`
	Unready int   `json:"unready,omitempty"`
	State   State `json:"state"`
	// Left is when its last pod had left the nodes that are going.
	Left time.Time `json:"left,omitzero"`
	// Doubted is true from when a pod struggles on a new node until one works there, or none is left on a drifted node.
	Doubted bool `json:"doubted,omitempty"`
}

func (w Workload) settled() bool { return w.State == Back && !w.Doubted }

func (w Workload) succeededBy(pod *corev1.Pod) bool {
	return pod.CreationTimestamp.Sub(w.Since) >= -clockSkew
}

// watch adds the workloads of pods that are about to be moved.
func (r *Record) watch(f Facts, pods []*corev1.Pod) {
	for _, group := range lo.PartitionBy(pods, func(pod *corev1.Pod) Owner { owner, _ := OwnerOf(pod); return owner }) {
		owner, owned := OwnerOf(group[0])
		if !owned || podutils.ToleratesDisruptedNoScheduleTaint(group[0]) {
			continue
		}
		// Pods that an earlier revision broke are expected back, as if they were Ready.
		expected := ready
		if r.Damage != nil && !r.Proven && slices.Contains(r.Damage.Owners, owner) {
			expected = podutils.IsActive
		}
		unready := len(group) - lo.CountBy(group, expected)
		at := slices.IndexFunc(r.Workloads, func(w Workload) bool { return w.Owner == owner })
		if at >= 0 && r.Workloads[at].State != Back {
			r.Workloads[at].Unready, r.Workloads[at].Left = r.Workloads[at].Unready+unready, time.Time{}
			continue
		}
		if unready == len(group) {
			continue
		}
		doubted := at >= 0 && r.Workloads[at].Doubted
		if at >= 0 {
			r.Workloads = slices.Delete(r.Workloads, at, at+1)
		}
		r.Workloads = append(r.Workloads, Workload{Owner: owner, Since: f.Now, Ready: lo.CountBy(f.PodsOf(owner), expected), Unready: unready, State: Leaving, Doubted: doubted})
	}
	if len(r.Workloads) > mostWorkloads {
		r.Workloads = lo.Reject(r.Workloads, func(w Workload, _ int) bool { return w.settled() })
		r.Workloads = r.Workloads[:min(len(r.Workloads), mostWorkloads)]
	}
}

// followWorkloads brings each workload's state up to date. It returns the evidence that pods do not come back, or "".
func (r *Record) followWorkloads(f Facts) string {
	if len(r.Workloads) == 0 {
		return ""
	}
	at := r.places(f)
	var troubles []string
	r.Workloads = slices.Clone(r.Workloads)
	for i := range r.Workloads {
		w := &r.Workloads[i]
		c := w.count(f, at)
		if w.Doubted && !c.works && !c.exposed {
			// Its pods have gone unmended, as with a new release. So the node that they left is no proof.
			r.Drained = false
		}
		w.doubt(f, c)
		if trouble := w.follow(f, c, r.HaltedBy(PodsNotReady)); trouble != "" {
			troubles = append(troubles, trouble)
		}
	}
	if len(troubles) > 1 {
		return fmt.Sprintf("%s Pods of %s fail too.", troubles[0], text.Count(len(troubles)-1, "more workload"))
	}
	return cmp.Or(troubles...)
}

// excused is how many bad pods on new nodes are overlooked: as many as were bad before, less those that are bad on other nodes.
func (w *Workload) excused(c census) int {
	return max(0, w.Unready-(len(c.starting)-len(c.onNew)-len(c.unbound)))
}

// doubt remembers pods that struggle on new nodes, as a scale-down deletes just those.
func (w *Workload) doubt(f Facts, c census) {
	struggling := lo.CountBy(c.onNew, func(pod *corev1.Pod) bool { return struggles(pod, f.Now) })
	w.Doubted = c.exposed && !c.works && (w.Doubted || struggling > w.excused(c))
}

// onTrial returns the successors that are waited for however many pods are Ready, since a replica that is Ready elsewhere
// says nothing of the new nodes. Once the workload works on those, a pod that has only just begun is no reason to wait.
func (w *Workload) onTrial(f Facts, c census, halted bool) []*corev1.Pod {
	awaited := w.State != Back
	if c.works && (!halted || !awaited) {
		return lo.Filter(c.onNew, func(pod *corev1.Pod, _ int) bool { return struggles(pod, f.Now) })
	}
	// A pod with no node may be about to get a new one. If it gets none, it cannot be told from a scale-up with no room.
	coming := lo.Filter(c.unbound, func(pod *corev1.Pod, _ int) bool { return awaited && podFailure(pod, f.Now) == "" })
	return slices.Concat(c.onNew, coming)
}

// follow waits for a workload that has fewer Ready pods than before and wants more than it has, or whose successors are
// on trial. So one that was scaled down, was deleted or has ended is back, unless it has halted the roll and is still doubted.
func (w *Workload) follow(f Facts, c census, halted bool) (trouble string) {
	short := c.ready < w.Ready
	if c.staying > 0 || short && c.stopping > 0 {
		w.Left = time.Time{}
	} else if w.Left.IsZero() {
		w.Left = f.Now
	}
	switch tried := w.onTrial(f, c, halted); {
	case short && len(c.starting) > w.Unready:
		return w.followStarting(f, c, c.starting, w.Unready)
	case len(tried) > w.excused(c):
		return w.followStarting(f, c, tried, w.excused(c))
	case halted && w.Doubted && w.State != Back:
		w.State = Slow
	case w.Left.IsZero():
		w.State = Leaving
	case short && w.State != Back:
		return w.followMissing(f, c)
	default:
		w.State = Back
	}
	return ""
}

// followStarting waits for pods, of which it overlooks so many bad ones.
func (w *Workload) followStarting(f Facts, c census, pods []*corev1.Pod, excused int) (trouble string) {
	w.State = Starting
	if lo.CountBy(pods, func(pod *corev1.Pod) bool { return overdue(pod, f.Now) }) > excused {
		w.State = Slow
	}
	short := c.ready < w.Ready
	loss := "does not work on the new nodes"
	if short {
		loss = fmt.Sprintf("has %d of the %d Ready pods that it had before they were moved", c.ready, w.Ready)
	}
	if failing := lo.Filter(pods, func(pod *corev1.Pod, _ int) bool { return podFailure(pod, f.Now) != "" }); len(failing) > excused {
		w.State = Slow
		return fmt.Sprintf("%s %s. Its pod %s %s.", workloadName(failing[0]), loss, failing[0].Name, podFailure(failing[0], f.Now))
	}
	if oldest := pods[0]; (short || !c.works && !w.Doubted) && !w.Left.IsZero() && oldest.CreationTimestamp.Sub(w.Left) > runTime && !ready(oldest) {
		w.State = Slow
		return fmt.Sprintf("%s %s. Its new pods end before they are Ready.", workloadName(oldest), loss)
	}
	return ""
}

// followMissing is for pods that have no successor. A quota or a webhook may be refusing them.
func (w *Workload) followMissing(f Facts, c census) (trouble string) {
	wanted, known := f.Replicas(w.Owner)
	waited := f.Now.Sub(w.Left)
	switch {
	case known && wanted <= c.active, !known && waited > slowAfter:
		w.State = Back
	case waited <= slowAfter:
		w.State = Starting
	default:
		w.State = Slow
	}
	if w.State == Slow && waited > readyTime {
		return fmt.Sprintf("%s has %d of its %d pods, as those that were evicted have not been made again. See its events.", w.Owner, c.active, wanted)
	}
	return ""
}
