package rollout_test

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/diagnose/rollout"
)

const webSet, sturdySet = "ReplicaSet/web", "ReplicaSet/sturdy"

// halfBroken replaces a1 with n, where one workload works and web's pod crashes. So only web stands between the roll and its proof.
func halfBroken(t *testing.T, before func(*world)) (*world, *corev1.Pod) {
	w := fiveNodes(t)
	w.pod(sturdySet, "a1", isReady)
	before(w)
	w.begin("a1")
	w.node("n")
	w.drain("a1")
	w.pod(sturdySet, "n", isReady)
	return w, w.pod(webSet, "n", crashes)
}

func (w *world) remove(pods ...*corev1.Pod) {
	w.pods = slices.DeleteFunc(w.pods, func(pod *corev1.Pod) bool { return slices.Contains(pods, pod) })
}

func TestNoCountOfReadyPodsLiftsAHalt(t *testing.T) {
	for name, change := range map[string]func(*world, *corev1.Pod){
		"a scale-up onto an old node":  func(w *world, _ *corev1.Pod) { w.pod(webSet, "a2", isReady) },
		"a scale-up onto another pool": func(w *world, _ *corev1.Pod) { w.pod(webSet, "elsewhere", isReady) },
		"a scale-up onto a new node":   func(w *world, _ *corev1.Pod) { w.pod(webSet, "n", isReady) },
		"a scale-down":                 func(w *world, broken *corev1.Pod) { w.remove(broken); w.replicas["web"] = 4 },
		"up, and down again": func(w *world, broken *corev1.Pod) {
			w.pod(webSet, "a2", isReady)
			w.wait(time.Minute)
			w.remove(broken)
		},
		"up, and the pod is made again": func(w *world, broken *corev1.Pod) {
			w.pod(webSet, "n", isReady)
			w.wait(time.Minute)
			w.remove(broken)
			w.pod(webSet, "n", isUnready)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, broken := halfBroken(t, func(*world) {})
			w.wait(2 * time.Minute)
			change(w, broken)
			for _, wait := range []time.Duration{0, 15 * time.Second, time.Minute, time.Hour} {
				w.wait(wait)
				w.Expect(w.record().HaltedBy(rollout.PodsNotReady)).To(BeTrue())
				w.Expect(w.next()).To(BeEmpty())
			}
			w.pod(webSet, "n", isReady)
			for _, pod := range w.pods {
				isReady(pod, w.now)
			}
			w.wait(10 * time.Second)
			w.Expect(w.next()).To(HaveLen(3), "once it works on a new node")
		})
	}
}

func TestNoCountOfReadyPodsHidesAFailure(t *testing.T) {
	var late *corev1.Pod
	for name, c := range map[string]struct{ before, after func(*world) }{
		"a scale-up at once":                    {func(*world) {}, func(w *world) { w.pod(webSet, "a2", isReady) }},
		"a replica that was starting elsewhere": {func(w *world) { late = w.pod(webSet, "a2", isUnready) }, func(w *world) { isReady(late, w.now) }},
		"a broken replica that went elsewhere": {func(w *world) { w.pod(webSet, "a1", crashes) }, func(w *world) {
			w.pod(webSet, "a2", crashes)
			w.pod(webSet, "a2", isReady)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w, _ := halfBroken(t, c.before)
			c.after(w)
			for range 7 {
				w.wait(10 * time.Second)
				w.Expect(w.next()).To(BeEmpty())
			}
			w.Expect(w.evidence()).To(ContainSubstring("is in CrashLoopBackOff on node n."))
		})
	}
}

func TestAFailingPodThatVanishesIsNoProof(t *testing.T) {
	w, broken := halfBroken(t, func(*world) {})
	w.wait(15 * time.Second)
	w.remove(broken)
	w.replicas["web"] = 4
	w.wait(time.Hour)
	w.succeed("a2")
	w.Expect(w.next()).To(HaveLen(3))

	w, _ = halfBroken(t, func(*world) {})
	w.wait(2 * time.Minute)
	w.replicas["web"] = 0
	for _, pod := range w.pods {
		if pod.OwnerReferences[0].Name == "web" {
			pod.OwnerReferences[0].Name = "web-2"
		}
	}
	w.wait(time.Minute)
	w.Expect(w.next()).To(HaveLen(1), "a new release ends the halt, and is tried with one node")
}

func TestAWorkloadThatKeepsGrowingOnNewNodesHoldsNothing(t *testing.T) {
	w := fiveNodes(t)
	w.begin("a1")
	w.replace("a1", isReady)
	w.wait(5 * time.Second)
	w.pod(webSet, "a1-new", isUnready)
	w.wait(5 * time.Second)
	w.Expect(w.next()).To(HaveLen(3))
}
