package cost

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

func podIn(namespace string, requests ...string) *corev1.Pod {
	pod := templatetest.Pod(requests...)
	pod.Namespace = namespace
	return pod
}

func TestSplitNode(t *testing.T) {
	agent := templatetest.DaemonPod(templatetest.DaemonSet("a", "b"), "node", "cpu=1", "memory=1Gi")
	ended := podIn("batch", "cpu=4")
	ended.Status.Phase = corev1.PodSucceeded
	// These weigh 100 in all.
	plain := []string{"cpu=8", "memory=28Gi"}
	for name, c := range map[string]struct {
		allocatable []string
		pods        []*corev1.Pod
		want        map[string]Split
	}{
		"idle room goes to the pods that keep the node up": {plain, []*corev1.Pod{agent, podIn("a", "cpu=1", "memory=1Gi"), podIn("b", "cpu=2", "memory=12Gi")},
			map[string]Split{"kube-system": {100, 0, 100, 0}, "a": {225, 100, 0, 125}, "b": {675, 300, 0, 375}}},
		"an empty node is no one's":           {plain, []*corev1.Pod{agent, ended}, map[string]Split{"kube-system": {100, 0, 100, 0}, None: {900, 0, 0, 900}}},
		"so is one that has not joined":       {nil, nil, map[string]Split{None: {1000, 0, 0, 1000}}},
		"pods that request nothing still pay": {plain, []*corev1.Pod{podIn("a"), podIn("b")}, map[string]Split{"a": {500, 0, 0, 500}, "b": {500, 0, 0, 500}}},
		"a node that is overfull costs no more": {[]string{"cpu=1"}, []*corev1.Pod{podIn("a", "cpu=1"), podIn("b", "cpu=3")},
			map[string]Split{"a": {250, 250, 0, 0}, "b": {750, 750, 0, 0}}},
		"a GPU weighs ten CPUs": {[]string{"cpu=10", "nvidia.com/gpu=1"}, []*corev1.Pod{podIn("a", "nvidia.com/gpu=1"), podIn("b", "cpu=10")},
			map[string]Split{"a": {500, 500, 0, 0}, "b": {500, 500, 0, 0}}},
		"Neuron cores are parts of a device": {[]string{"aws.amazon.com/neuron=1", "aws.amazon.com/neuroncore=4"}, []*corev1.Pod{podIn("a", "aws.amazon.com/neuroncore=1")},
			map[string]Split{"a": {1000, 250, 0, 750}}},
	} {
		NewWithT(t).Expect(splitNode(1000, templatetest.Resources(c.allocatable...), c.pods)).To(Equal(c.want), name)
	}
}

func ask(t *testing.T, f *fleettest.Fleet) Report {
	ctx, picture := cluster.Take(instancetypes.WithDefaults(t.Context()), cluster.Sources{Reader: f.Reader(),
		Catalog: func() (*instancetypes.Provider, error) { return fleettest.Catalog(), nil }})
	report, err := Ask(ctx, picture, Question{Progress: func(string) {}})
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return report
}

func TestThePartsAddUpToTheWholeInJSON(t *testing.T) {
	g, random, f := NewWithT(t), rand.New(rand.NewPCG(1, 1)), fleettest.New(fleettest.Catalog())
	pools := []*karpv1.NodePool{f.Pool("a"), f.Pool("b"), f.Pool("c")}
	for n := range 60 {
		machine := f.Node(pools[n%3], fmt.Sprint("node-", n), []string{"c5.xlarge", "m5.2xlarge", "r5.large", "t3a.medium"}[n%4], fleettest.Zones[random.IntN(3)])
		for i := range random.IntN(8) {
			pod := f.Pod(machine, fmt.Sprint(n, "-", i), fmt.Sprintf("cpu=%dm", random.IntN(700)), fmt.Sprintf("memory=%dMi", random.IntN(900)))
			pod.Namespace = fmt.Sprint("team-", random.IntN(7))
			if i%3 == 2 {
				pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", Controller: new(true)}}
			}
		}
	}
	var r Report
	g.Expect(json.Unmarshal(lo.Must(json.Marshal(ask(t, f))), &r)).To(Succeed())
	g.Expect(r.Hourly).To(Equal(moneyOf(15 * (0.17 + 0.384 + 0.126 + 0.0376))))
	g.Expect(r.ZoneIDs).To(ConsistOf(HaveField("Name", "use1-az1"), HaveField("Name", "use1-az2"), HaveField("Name", "use1-az4")))
	for _, parts := range [][]Part{lo.Map(r.NodePools, func(p Pool, _ int) Part { return p.Part }), r.Namespaces, r.CapacityTypes, r.ZoneIDs} {
		var sum Split
		for _, part := range parts {
			g.Expect(part.Requested + part.DaemonSets + part.Idle).To(Equal(part.Hourly))
			sum.Add(part.Split)
		}
		g.Expect(sum).To(Equal(r.Split))
	}
	g.Expect(*r.Floor).To(And(BeNumerically(">", 0), BeNumerically("<", r.Hourly)))
}

func TestWhatIsNotKnownIsLeftOutAndNeverRaisesTheFloor(t *testing.T) {
	g, f, zone := NewWithT(t), fleettest.New(fleettest.Catalog()), fleettest.Zones[0]
	pool := func(name string, capacityTypes ...string) fleettest.Machine {
		p := f.Pool(name)
		p.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
			fleettest.In(karpv1.CapacityTypeLabelKey, capacityTypes...), fleettest.In(corev1.LabelInstanceTypeStable, "m5.large")}
		machine := f.Node(p, name, "m5.large", zone)
		// This is half of the node.
		f.Pod(machine, name, "cpu=965m").Spec.NodeSelector = map[string]string{karpv1.NodePoolLabelKey: name}
		return machine
	}
	pool("plain", "on-demand")
	pool("mixed", "on-demand", "spot")
	pool("spot", "spot").Claim.Labels[karpv1.CapacityTypeLabelKey] = "spot"
	pool("reserved", "reserved").Claim.Labels[karpv1.CapacityTypeLabelKey] = "reserved"
	pool("auto", "on-demand").Claim.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "eks.amazonaws.com", Kind: "NodeClass", Name: "default"}
	pool("unlaunched", "on-demand").Claim.Status.ProviderID = ""
	f.Pod(fleettest.Machine{Node: &corev1.Node{}}, "waiting", "cpu=100")

	r := ask(t, f)
	g.Expect(r).To(And(HaveField("Hourly", moneyOf(0.192)), HaveField("Nodes", 4), HaveField("UnpricedNodes", 2), HaveField("OtherNodes", 2)))
	g.Expect(r.Floor.Dollars()).To(BeNumerically("~", 0.048, 1e-5), "only the pod of the plain pool counts")
	g.Expect(r.FloorDoubt).To(ContainSubstring("spot in NodePool mixed, spot, whose prices are not known"))
	g.Expect(r.LeftOut).To(HaveExactElements(HavePrefix("1 node with no known price (spot m5.large)"), HavePrefix("1 node in capacity reservations"),
		HavePrefix("2 nodes that Karpenter did not launch"), HavePrefix("1 pod with no node")))
	g.Expect(r.Unknowns).To(ContainElement(HavePrefix("the controller's prices")))
	g.Expect(r.NodePools).To(ContainElement(And(HaveField("Name", "spot"), HaveField("UnpricedNodes", 1), HaveField("Floor", BeNil()))))
}

func TestAReservationMayHaveRoomForEveryPod(t *testing.T) {
	g, f, zone := NewWithT(t), fleettest.New(fleettest.Catalog()), fleettest.Zones[0]
	f.Class.Status.CapacityReservations = []awsv1.CapacityReservation{{ID: "cr-1", AvailabilityZone: zone, InstanceType: "m5.large",
		ReservationType: awsv1.CapacityReservationTypeDefault, State: awsv1.CapacityReservationStateActive}}
	pool := f.Pool("main")
	pool.Spec.Template.Spec.Requirements[0].Values = []string{"on-demand", "reserved"}
	f.Pod(f.Node(pool, "large", "m5.4xlarge", zone), "web", "cpu=15")
	r := ask(t, f)
	g.Expect(r.Floor).To(HaveValue(BeZero()))
	g.Expect(r.FloorDoubt).To(ContainSubstring("a capacity reservation of NodePool main"))
}
