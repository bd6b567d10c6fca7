package whynode_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/apis"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
	"github.com/plumbline/plumbline/internal/settings"
)

func TestANodeThatPackingWouldSplitIsNotSaidToStay(t *testing.T) {
	for name, c := range map[string]struct {
		annotation, image, gates string
		verdict                  whynode.Verdict
	}{
		"opted in":              {apis.Cheapest, "example.com/plumbline/controller:1.15.3", "Explain=true", whynode.Replace},
		"not opted in":          {"", "example.com/plumbline/controller:1.15.3", "Explain=true", whynode.Keep},
		"with the gate off":     {apis.Cheapest, "example.com/plumbline/controller:1.15.3", "Packing=false", whynode.Keep},
		"an unknown controller": {apis.Cheapest, "", "", whynode.Undecided},
	} {
		g, s := NewWithT(t), &scene{Fleet: New(Catalog())}
		pool := s.Pool("main")
		pool.Spec.Template.Spec.Requirements[1] = In(corev1.LabelInstanceTypeStable, "m5.large", "m5.xlarge", "m5.2xlarge", "m5.4xlarge")
		pool.Annotations[apis.PackingAnnotation] = c.annotation
		machine := s.Node(pool, "a", "m5.4xlarge", Zones[0])
		for i := range 9 {
			s.Pod(machine, fmt.Sprint("web-", i), "cpu=1")
		}
		if c.image != "" {
			s.controller(settings.GatesVariable, c.gates)
			s.Objects[len(s.Objects)-1].(*appsv1.Deployment).Spec.Template.Spec.Containers[0].Image = c.image
		}
		answer := ask(t, s.Fleet, Catalog(), "node/a").Nodes[0]
		g.Expect(answer.Verdict).To(Equal(c.verdict), "%s: %+v", name, answer)
		if c.verdict != whynode.Keep {
			g.Expect(answer.Reasons).To(ContainElement(reason(nodecause.Repacking, "", "save about $0.192")), name)
		}
	}
}
