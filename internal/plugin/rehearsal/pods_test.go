package rehearsal

import (
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/volume"

	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

func agent(requests ...string) map[types.NamespacedName]*DaemonSet {
	return map[types.NamespacedName]*DaemonSet{{Namespace: "kube-system", Name: "agent"}: {Pod: newPods("agent", 1, requests...)[0]}}
}

func TestADaemonSetThatGrowsStopsAtItsFirstFullNode(t *testing.T) {
	s := newStage(t)
	s.run("full", 3, "cpu=3500m")
	set := templatetest.DaemonSet(corev1.LabelOSStable, "linux")
	s.Objects = append(s.Objects, set)
	for _, m := range s.nodes {
		s.Objects = append(s.Objects, templatetest.DaemonPod(set, m.Node.Name, "cpu=100m"))
	}
	s.Expect(states(s.play(Change{DaemonSets: agent("cpu=1")}))).To(Equal(map[PodState]int{Pending: 1, Unmade: 2}))
	s.Expect(s.play(Change{DaemonSets: agent("cpu=400m")}).Stranded).To(BeEmpty(), "it has the old pod's room")

	waiting := s.Objects[len(s.Objects)-1].(*corev1.Pod)
	waiting.Spec.NodeName, waiting.Spec.Containers[0].Resources.Requests = "", templatetest.Resources("cpu=1")
	waiting.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{in("metadata.name", "full-node-2")}}}}}}
	with, without := s.compare(Change{DaemonSets: agent("cpu=1")})
	s.Expect(without.Stranded).To(ConsistOf(HaveField("Node", "full-node-2")))
	s.Expect(with.Stranded).To(ConsistOf(HaveField("State", Unmade), HaveField("State", Unmade), And(HaveField("State", Pending), HaveField("Node", "full-node-2"))))
}

func TestANewDaemonSetWaitsOnFullNodes(t *testing.T) {
	s := newStage(t)
	s.run("full", 2, "cpu=3500m")
	s.run("roomy", 1, "cpu=1")
	o := s.play(Change{DaemonSets: agent("cpu=1")})
	s.Expect(o.Stranded).To(ConsistOf(HaveField("Node", "full-node-0"), And(HaveField("Node", "full-node-1"), HaveField("Lacks", "cpu"))))
	s.Expect(o.Come).To(BeEmpty())
}

func TestACriticalDaemonSetPreempts(t *testing.T) {
	s := newStage(t)
	allow(s.pool, "m5.xlarge", "m5.2xlarge")
	s.run("full", 1, "cpu=3500m")
	critical := agent("cpu=1")
	lo.Values(critical)[0].Pod.Spec.Priority = new(int32(1000))
	o := s.play(Change{DaemonSets: critical})
	s.Expect(o.Stranded).To(BeEmpty())
	s.Expect(bought(o)).To(Equal(map[string]int{"m5.2xlarge": 1}), "the new node has room for the DaemonSet too")
}

func TestRollouts(t *testing.T) {
	for name, c := range map[string]struct {
		rollout  func(old []*corev1.Pod) Rollout
		stranded map[PodState]int
		nodes    int
	}{
		"more replicas":  {func([]*corev1.Pod) Rollout { return Rollout{New: newPods("web", 2, "cpu=3")} }, map[PodState]int{}, 6},
		"fewer replicas": {func(old []*corev1.Pod) Rollout { return Rollout{Dropped: old[1:]} }, map[PodState]int{}, 1},
		"smaller pods": {func(old []*corev1.Pod) Rollout {
			return Rollout{Old: old, New: newPods("web", 4, "cpu=100m"), Surge: 1, Unavailable: 1}
		}, map[PodState]int{}, 1},
		"pods that no pool can run, while most old ones go on": {func(old []*corev1.Pod) Rollout {
			return Rollout{Old: old, New: newPods("web", 4, "cpu=40"), Surge: 1, Unavailable: 1}
		}, map[PodState]int{Pending: 2, Unmade: 2}, 3},
		"the same in order": {func([]*corev1.Pod) Rollout { return Rollout{New: newPods("db", 3, "cpu=40"), Ordered: true} }, map[PodState]int{Pending: 1, Unmade: 2}, 4},
		"pods that keep their names": {func(old []*corev1.Pod) Rollout {
			again := newPods("web", 4, "cpu=3100m")
			for i, pod := range again {
				pod.Name = old[i].Name
			}
			return Rollout{Old: old, New: again, Unavailable: 1, Ordered: true}
		}, map[PodState]int{}, 4},
		"a job is in no bill": {func([]*corev1.Pod) Rollout {
			return Rollout{New: slices.Concat(newPods("fits", 2, "cpu=3"), newPods("huge", 1, "cpu=40")), Passing: true}
		}, map[PodState]int{Pending: 1}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t)
			consolidating(s.pool)
			o := s.play(Change{Rollouts: []Rollout{c.rollout(s.run("web", 4, "cpu=3"))}})
			s.Expect(states(o)).To(Equal(c.stranded))
			s.Expect(o.Bill.Hourly).To(BeNumerically("~", float64(c.nodes)*m5XLarge))
		})
	}
}

func mount(pod *corev1.Pod) *corev1.PersistentVolumeClaim {
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name}}}
	return &corev1.PersistentVolumeClaim{Namespace: pod.Namespace, Name: pod.Name, Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: new("gp3")}}
}

func (s *stage) tie(pod *corev1.Pod, zone string) {
	claim := mount(pod)
	claim.Spec.VolumeName, claim.Annotations = pod.Name, map[string]string{volume.AnnBindCompleted: "yes"}
	s.Objects = append(s.Objects, claim, &corev1.PersistentVolume{Name: pod.Name, Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{
		Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{in(corev1.LabelTopologyZone, zone)}}}}}}})
}

func TestALostZoneStrandsWhatIsTiedToIt(t *testing.T) {
	s := newStage(t)
	s.run("free", 3, "cpu=3")
	for i, pod := range s.run("db", 3, "cpu=3") {
		s.tie(pod, fleettest.Zones[i])
	}
	for _, pod := range s.run("spread", 3, "cpu=3") {
		pod.Spec.TopologySpreadConstraints = fleettest.Spread("spread", corev1.LabelTopologyZone)
	}
	// kube-scheduler counts no zone that has no node, so this one goes where there is room.
	for i, machine := range s.nodes[:3] {
		pod := s.Pod(machine, fmt.Sprint("small-", i), "cpu=100m")
		pod.Labels["app"], pod.Spec.TopologySpreadConstraints = "small", fleettest.Spread("small", corev1.LabelTopologyZone)
	}
	o := s.play(Change{LostZone: fleettest.Zones[0]})
	s.Expect(causes(o)).To(Equal(map[Cause]int{ZoneLoss: 3}))
	s.Expect(o.Stranded).To(ConsistOf(HaveField("Pod.Name", "db-0"), HaveField("Pod.Name", "spread-0")))
	s.Expect(o.Come).To(ConsistOf(HaveField("Zone", Not(Equal(fleettest.Zones[0])))))
}

func TestANewVolumeStaysInItsZone(t *testing.T) {
	s := newStage(t)
	consolidating(s.pool)
	s.Objects = append(s.Objects, &storagev1.StorageClass{Name: "gp3", Provisioner: "ebs.csi.aws.com", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)})
	pods := newPods("db", 1, "cpu=1")
	o := s.play(Change{Rollouts: []Rollout{{New: pods, Claims: []*corev1.PersistentVolumeClaim{mount(pods[0])}}}})
	claim, made := &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{}
	s.Expect(o.End.Get(s.ctx, types.NamespacedName{Namespace: "shop", Name: pods[0].Name}, claim)).To(Succeed())
	s.Expect(o.End.Get(s.ctx, types.NamespacedName{Name: claim.Spec.VolumeName}, made)).To(Succeed())
	s.Expect(made.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions).To(ConsistOf(in(corev1.LabelTopologyZone, o.Come[0].Zone)))
}

func TestAnEditInPlaceBringsDaemonSetsAndTurnsPodsAway(t *testing.T) {
	s := newStage(t)
	s.run("web", 1, "cpu=3500m")
	set := templatetest.DaemonSet("team", "ml")
	set.Spec.Template.Spec.Containers = templatetest.Pod("cpu=1").Spec.Containers
	s.Objects = append(s.Objects, set)
	node, pool := s.nodes[0].Node.DeepCopy(), s.pool.DeepCopy()
	node.Labels["team"], node.Spec.Taints = "ml", templatetest.Taints("ml:NoSchedule")
	pool.Spec.Template.Spec.Taints = node.Spec.Taints
	change := editing(pool)
	change.Edited, change.Rollouts = map[string]*corev1.Node{node.Name: node}, []Rollout{{New: newPods("web", 1, "cpu=100m")}}
	s.Expect(s.play(change).Stranded).To(ConsistOf(HaveField("Pod.Name", "web-new-0"), HaveField("Node", node.Name)))
}

// Upstream picks among equally empty zones by the order of a map.
func TestTheSameChangeHasTheSameOutcome(t *testing.T) {
	s := newStage(t)
	s.pool = consolidating(allow(s.pool, "m5.large", "m5.xlarge", "c5.xlarge", "m5.2xlarge"))
	s.run("web", 4, "cpu=2")
	change := s.roll()
	for i := range 5 {
		pods := newPods(fmt.Sprint("app-", i), 2+i%2, fmt.Sprintf("cpu=%dm", 700+400*i))
		for _, pod := range pods {
			pod.Spec.TopologySpreadConstraints = fleettest.Spread(pod.Labels["app"], corev1.LabelTopologyZone)
		}
		change.Rollouts = append(change.Rollouts, Rollout{New: pods})
	}
	first := s.play(change)
	s.Expect(first.Stranded).To(BeEmpty())
	for range 8 {
		s.Expect(s.play(change).Come).To(Equal(first.Come))
	}
}
