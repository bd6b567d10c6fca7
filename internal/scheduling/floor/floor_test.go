package floor_test

import (
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/scheduling/floor"
)

// Each case starts from a pool in which a CPU costs $0.10, and no pod.
func TestFloor(t *testing.T) {
	core := size(1, 1)
	cheap := func() floor.Pool { return pool("cheap", madeUp("cheap", 0.5, size(10, 100))) }
	running := func(p floor.Pool, pods ...*corev1.Pod) floor.Node {
		return launch(p, p.Types[0], p.Types[0].Offerings[0], pods...)
	}
	for _, c := range []struct {
		name string
		edit func(p *floor.Problem)
		want float64
	}{
		{"no pods cost nothing", func(*floor.Problem) {}, 0},
		{"a machine may be bought in part", func(p *floor.Problem) { p.Pods = times(25, pod(core)) }, 2.5},
		{"pods that ask for nothing still take a place", func(p *floor.Problem) { p.Pods = times(250, pod(nil)) }, 2.5},
		{"types are mixed", func(p *floor.Problem) {
			p.Pools[0] = pool("main", madeUp("c", 1, size(10, 10)), madeUp("r", 1, size(2, 50)))
			p.Pods = times(12, pod(size(1, 5)))
		}, 2},
		{"a pool's requirements bind", func(p *floor.Problem) {
			p.Pools[0].Types = append(p.Pools[0].Types, cheap().Types...)
			p.Pools[0].Types[0].Offerings = append(p.Pools[0].Types[0].Offerings, offering(spot, 0.1))
			require(p.Pools[0], corev1.LabelInstanceTypeStable, "m")
			require(p.Pools[0], capacityType, onDemand)
			p.Pods = times(10, pod(core))
		}, 1},
		{"only pods that may use spot get its price", func(p *floor.Problem) {
			p.Pools[0].Types[0].Offerings = append(p.Pools[0].Types[0].Offerings, offering(spot, 0.3))
			p.Pods = slices.Concat(times(10, pod(core)), times(10, pod(core, capacityType, onDemand)))
		}, 1.3},
		{"a taint keeps pods from a cheaper pool", func(p *floor.Problem) {
			p.Pools = append(p.Pools, cheap())
			dedicate(p.Pools[1])
			p.Pods = slices.Concat(times(10, pod(core)), times(10, tolerating(pod(core), "cheap")))
		}, 1.5},
		{"any term of an affinity will do", func(p *floor.Problem) {
			p.Pools = append(p.Pools, cheap())
			in := func(name string) corev1.NodeSelectorRequirement {
				return expression(karpv1.NodePoolLabelKey, corev1.NodeSelectorOpIn, name)
			}
			p.Pods = slices.Concat(times(10, affine(pod(core), in("main"))), times(10, affine(pod(core), in("main"), in("cheap"))))
		}, 1.5},
		{"GPUs are paid for, and the CPUs beside them are used", func(p *floor.Problem) {
			p.Pools[0].Types = append(p.Pools[0].Types, madeUp("g", 5, with(size(10, 100), gpu, 1)))
			p.Pods = slices.Concat(times(2, pod(with(core, gpu, 1))), times(28, pod(core)))
		}, 11},
		{"GPUs that one node slices may be sliced on others", func(p *floor.Problem) {
			p.Pools[0] = pool("main", madeUp("dear", 8, with(size(10, 100), gpu, 1)), madeUp("g", 5, with(size(10, 100), gpu, 1)))
			p.Nodes = []floor.Node{running(p.Pools[0], times(4, pod(with(core, gpu, 1)))...)}
			p.Nodes[0].Status.Allocatable = with(p.Nodes[0].Status.Allocatable, gpu, 4)
		}, 5},
		{"a resource that no type declares may be anywhere", func(p *floor.Problem) { p.Pods = times(10, pod(with(core, "example.com/fuse", 1))) }, 1},
		{"a pod that no pool can take is left out", func(p *floor.Problem) { p.Pods = []*corev1.Pod{pod(core), pod(core, "team", "none")} }, 0.1},
		{"a DaemonSet takes room only where it is sure to run", func(p *floor.Problem) {
			p.DaemonSets = []*appsv1.DaemonSet{
				daemonSet("everywhere", affine(pod(size(2, 1)), expression("eks.amazonaws.com/compute-type", corev1.NodeSelectorOpNotIn, "fargate"))),
				daemonSet("elsewhere", pod(core, corev1.LabelArchStable, "arm64")), daemonSet("perhaps", pod(core, corev1.LabelHostname, "a"))}
			p.Pods = times(16, pod(core))
		}, 2},
		{"a DaemonSet's pods know better than its template", func(p *floor.Problem) {
			p.DaemonSets = []*appsv1.DaemonSet{daemonSet("agent", pod(size(5, 1)))}
			p.Nodes = []floor.Node{running(p.Pools[0], podOf(daemonSet("agent", pod(size(2, 1)))))}
			p.Pods = times(16, pod(core))
		}, 2},
		{"a node that no pool allows may stay, but gets no twin", func(p *floor.Problem) {
			p.Nodes = []floor.Node{running(cheap(), times(10, pod(core))...), running(p.Pools[0], times(10, pod(core))...)}
		}, 1.5},
		{"a type is as large as its largest node", func(p *floor.Problem) {
			p.Nodes = []floor.Node{running(p.Pools[0])}
			p.Nodes[0].Status.Allocatable = with(p.Nodes[0].Status.Allocatable, corev1.ResourceCPU, 20)
			p.Pods = times(40, pod(core))
		}, 2},
		{"a pod may stay on a node that it no longer selects, and that is too small", func(p *floor.Problem) {
			p.Nodes = []floor.Node{running(cheap(), times(20, pod(core, karpv1.NodePoolLabelKey, "main"))...)}
		}, 0.5},
		{"a label that no pool declares may come to any node", func(p *floor.Problem) {
			p.Nodes = []floor.Node{running(p.Pools[0], times(10, pod(core, "feature", "avx"))...)}
			p.Nodes[0].Labels["feature"] = "avx"
			p.Pools = append(p.Pools, cheap())
		}, 0.5},
		{"a reservation runs out", func(p *floor.Problem) {
			reserved := offering(karpv1.CapacityTypeReserved, 1e-7)
			reserved.ReservationCapacity = 2
			p.Pools[0].Types[0].Offerings = append(p.Pools[0].Types[0].Offerings, reserved)
			p.Pods = times(50, pod(core))
		}, 3},
		{"others' nodes keep their pods, and lend their room", func(p *floor.Problem) {
			p.Nodes = []floor.Node{running(p.Pools[0], times(10, pod(core))...), running(cheap(), times(6, pod(core))...)}
			p.Nodes[1].Pool = ""
		}, 0.6},
		{"a type that is free makes everything so", func(p *floor.Problem) {
			p.Pools[0].Types = append(p.Pools[0].Types, madeUp("free", 0, core))
			p.Pods = times(10, pod(core))
		}, 0},
		{"pods that have ended need nothing", func(p *floor.Problem) {
			p.Pods = []*corev1.Pod{pod(core), pod(core)}
			p.Pods[0].Status.Phase = corev1.PodSucceeded
		}, 0.1},
		{"forty teams each pay their own price, though one pod may run with any", func(p *floor.Problem) {
			anywhere := pod(nil)
			anywhere.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			p.Pods = []*corev1.Pod{anywhere}
			for i := range 40 {
				team := pool(fmt.Sprint(i), madeUp("m", float64(i+1), size(10, 100)))
				dedicate(team)
				p.Pools, p.Pods = append(p.Pools, team), append(p.Pods, times(10, tolerating(pod(core, "team", team.Name), i))...)
			}
		}, 40 * 41 / 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			problem := floor.Problem{Pools: []floor.Pool{pool("main", madeUp("m", 1, size(10, 100)))}}
			c.edit(&problem)
			NewWithT(t).Expect(floor.Hourly(problem)).To(BeNumerically("~", c.want, 1e-5*max(c.want, 1)))
		})
	}
}

func TestAPoolsOwnFloorLeavesOutTheOthers(t *testing.T) {
	g := NewWithT(t)
	dear, cheap := pool("dear", madeUp("dear", 2, size(10, 100))), pool("cheap", madeUp("cheap", 1, size(10, 100)))
	problem := floor.Problem{Pools: []floor.Pool{dear, cheap},
		Nodes: []floor.Node{launch(dear, dear.Types[0], dear.Types[0].Offerings[0], pod(size(5, 1)))}}
	g.Expect(floor.Hourly(problem)).To(BeNumerically("~", 0.5, 1e-6))
	g.Expect(floor.Hourly(problem.InPool("dear"))).To(BeNumerically("~", 1, 1e-6))
	g.Expect(floor.Hourly(problem.InPool("cheap"))).To(BeZero())
}
