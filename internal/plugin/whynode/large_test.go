package whynode_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// In a large fleet the scheduler is first shown a few nodes of each zone, and these seem to have room.
func TestTheOnlyPlaceMayBeOnTheLastNode(t *testing.T) {
	for name, refuse := range map[string]func(*scene, Machine){
		"another pod's anti-affinity": func(s *scene, m Machine) {
			s.Pod(m, "on-"+m.Node.Name).Spec.Affinity = Apart("web", corev1.LabelHostname)
		},
		"a DaemonSet's pod that is still to come": func(s *scene, m Machine) {
			set := &appsv1.DaemonSet{Namespace: "shop", Name: "for-" + m.Node.Name}
			set.Spec.Template.Spec = templatetest.Pod("cpu=7").Spec
			set.Spec.Template.Spec.NodeSelector, m.Node.Labels["agent"] = map[string]string{"agent": m.Node.Name}, m.Node.Name
			s.Objects = append(s.Objects, set)
		},
		"a pod that is ending": func(s *scene, m Machine) {
			s.Pod(m, "on-"+m.Node.Name, "cpu=7").DeletionTimestamp = new(metav1.Now())
		},
	} {
		g, s := NewWithT(t), newScene()
		s.web.Spec.TopologySpreadConstraints = Spread("web", corev1.LabelTopologyZone)
		for i := range 70 {
			refuse(s, s.Node(s.pool, fmt.Sprint("b", i), "m5.2xlarge", Zones[i%len(Zones)]))
		}
		g.Expect(ask(t, s.Fleet, Catalog(), "node/a").Nodes[0].Verdict).To(Equal(whynode.Replace), name)
		s.Node(s.pool, "z", "m5.2xlarge", Zones[0])
		if verdict := ask(t, s.Fleet, Catalog(), "node/a").Nodes[0].Verdict; verdict != whynode.Delete {
			t.Errorf("past %s, the verdict is %s", name, verdict)
		}
	}
}

func TestNodesPastThoseThatAreMergedInTheSimulation(t *testing.T) {
	// Ten nodes have the 500 pods that are simulated at once. One m5.16xlarge takes them, for less.
	for larger, cause := range map[string]nodecause.Cause{"m5.16xlarge": nodecause.MayMerge, "m5.4xlarge": nodecause.NoCheaperType} {
		f := New(Catalog())
		pool := f.Pool("main")
		pool.Spec.Template.Spec.Requirements[1] = In(corev1.LabelInstanceTypeStable, "m5.2xlarge", larger)
		for i := range 11 {
			m := f.Node(pool, fmt.Sprintf("n%02d", i), "m5.2xlarge", Zones[0])
			m.Node.Status.Allocatable = templatetest.Resources("cpu=1", "memory=1Gi", "pods=50")
			for j := range 50 {
				f.Pod(m, fmt.Sprint("p", i, "-", j), "cpu=10m")
			}
		}
		NewWithT(t).Expect(ask(t, f, Catalog(), "node/n10").Nodes[0].Cause).To(Equal(cause), larger)
	}
}
