package whynode_test

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	autoscalingv1beta1 "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
	"github.com/plumbline/plumbline/internal/upstream"
)

func (s *scene) controller(variable, value string) {
	controller := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "karpenter"}}
	controller.Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{{Name: "KARPENTER_SERVICE"}, {Name: variable, Value: value}}}}
	s.Objects = append(s.Objects, controller)
}

func TestWhatIsNotSimulatedIsNotPassedOver(t *testing.T) {
	overlay := func(s *scene) {
		s.Objects = append(s.Objects, &karpv1alpha1.NodeOverlay{ObjectMeta: metav1.ObjectMeta{Name: "discount"}, Spec: karpv1alpha1.NodeOverlaySpec{PriceAdjustment: new("-95%"),
			Requirements: []karpv1alpha1.NodeSelectorRequirement{{Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpIn, Values: []string{"m5.2xlarge"}}}}})
	}
	devices := func(s *scene) { s.web.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} }
	for name, c := range map[string]struct {
		arrange func(*scene)
		verdict whynode.Verdict
		reason  any
	}{
		"two nodes that stay alone, and cost more than one": {func(s *scene) {
			s.pool.Spec.Template.Spec.Requirements = append(s.pool.Spec.Template.Spec.Requirements, In(corev1.LabelInstanceTypeStable, "m5.2xlarge", "c5.4xlarge"))
			s.requests("cpu=5")
			s.Pod(s.neighbour(), "api", "cpu=5")
		}, whynode.Undecided, reason(nodecause.MayMerge, "", "together with b", "c5.4xlarge")},
		"an overlay on prices":                 {func(s *scene) { overlay(s); s.controller("FEATURE_GATES", "NodeOverlay=true") }, whynode.Keep, reason(nodecause.NoCheaperType, "")},
		"one whose gate is off":                {func(s *scene) { overlay(s); s.controller("FEATURE_GATES", "NodeOverlay=false") }, whynode.Replace, nil},
		"one that a deletion does not turn on": {func(s *scene) { overlay(s); s.neighbour() }, whynode.Delete, nil},
		"a buffer": {func(s *scene) {
			s.neighbour()
			s.Objects = append(s.Objects, &autoscalingv1beta1.CapacityBuffer{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "spare"}, Status: autoscalingv1beta1.CapacityBufferStatus{Replicas: new(int32(1))}})
		}, whynode.Undecided, reason(nodecause.Unknown, "status.replicas", "spare")},
		"devices that Karpenter ignores": {func(s *scene) { devices(s); s.controller("LOG_LEVEL", "info") }, whynode.Keep, reason(nodecause.PodFitsNowhere, "spec.resourceClaims", "IGNORE_DRA_REQUESTS")},
		"devices that it allocates":      {func(s *scene) { devices(s); s.controller("IGNORE_DRA_REQUESTS", "false") }, whynode.Undecided, reason(nodecause.Unknown, "spec.resourceClaims")},
		"a static pool at its limit": {func(s *scene) {
			s.pool.Spec.Replicas, s.pool.Spec.Limits = new(int64(1)), karpv1.Limits(templatetest.Resources("nodes=1"))
			s.a.Drift("NodePoolDrifted")
		}, whynode.Keep, reason(nodecause.StaticPool, "spec.limits.nodes")},
	} {
		g, s := NewWithT(t), newScene()
		c.arrange(s)
		answer := ask(t, s.Fleet, Catalog(), "node/a").Nodes[0]
		g.Expect(answer.Verdict).To(Equal(c.verdict), "%s: %+v", name, answer)
		if c.reason != nil {
			g.Expect(answer.Reasons).To(ContainElement(c.reason), name)
		}
	}
}

func TestTheControllersDefaultSpreadHoldsANode(t *testing.T) {
	const config = `{podTopologySpread: {defaultConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}]}}`
	if !upstream.SetSchedulerConfig(&options.Options{}, config) {
		t.Skip("this line of Karpenter has no default spreads")
	}
	g, s := NewWithT(t), newScene()
	s.Pod(s.Node(s.pool, "b", "m5.2xlarge", Zones[1]), "twin").Labels = s.web.Labels
	s.Objects = append(s.Objects, &corev1.Service{Namespace: "shop", Name: "web", Spec: corev1.ServiceSpec{Selector: s.web.Labels}})
	g.Expect(ask(t, s.Fleet, Catalog(), "node/a").Nodes[0].Verdict).To(Equal(whynode.Delete))
	s.controller("SCHEDULER_CONFIG", config)
	g.Expect(ask(t, s.Fleet, Catalog(), "node/a").Nodes[0].Verdict).To(Equal(whynode.Replace))
}

func TestTheStaticListServesOnlyInItsOwnRegion(t *testing.T) {
	g, s := NewWithT(t), newScene()
	g.Expect(ask(t, s.Fleet, Catalog(), "node/a").Nodes[0]).To(And(HaveField("Verdict", whynode.Replace), HaveField("PriceSource", prices.Static)))
	s.Class.Status.Subnets = []awsv1.Subnet{{ID: "subnet-1", Zone: "eu-west-1a", ZoneID: "euw1-az1"}}
	for _, labels := range []map[string]string{s.a.Node.Labels, s.a.Claim.Labels} {
		labels[corev1.LabelTopologyZone], labels[awsv1.LabelTopologyZoneID] = "eu-west-1a", "euw1-az1"
	}
	report := ask(t, s.Fleet, Catalog(), "node/a")
	g.Expect(report.Nodes[0]).To(And(HaveField("Verdict", whynode.Undecided), HaveField("Cause", nodecause.PriceUnknown), HaveField("Price", BeNil())))
	g.Expect(report.Unknowns).To(ContainElement(ContainSubstring("--prices")))
}
