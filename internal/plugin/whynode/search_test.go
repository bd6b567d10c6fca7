package whynode_test

import (
	"fmt"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

func TestTheSearchFindsWhatHoldsANode(t *testing.T) {
	solve(t, map[string]riddle{
		"a preferred anti-affinity": {[]string{"t3.xlarge"}, func(p *puzzle) {
			p.Deployment("dns", p.nodes(5, "t3.xlarge"), preferablyApart("dns"), "cpu=100m", "memory=70Mi")
		}, solution{nodecause.Preference, "treats a preference as required", []string{"Remove the preferred pod anti-affinity", "PREFERENCE_POLICY to Ignore", "Allow t3.medium"}, 0.8}},

		"smaller sizes save more than giving up a preference": {[]string{"c6a.2xlarge"}, func(p *puzzle) {
			p.Deployment("api", p.nodes(2, "c6a.2xlarge"), preferablyApart("api"), "cpu=500m")
		}, solution{nodecause.PoolRequirement, "treats a preference as required", []string{"Allow c6a.large", "Remove the preferred pod anti-affinity", "PREFERENCE_POLICY to Ignore"}, 0.75}},

		"the preferences of two workloads": {[]string{"c6a.large"}, func(p *puzzle) {
			nodes := p.nodes(2, "c6a.large")
			p.Deployment("dns", nodes, preferablyApart("dns"), "cpu=100m")
			p.Deployment("web", nodes, func(t *corev1.PodTemplateSpec) {
				t.Spec.TopologySpreadConstraints = Spread("web", corev1.LabelTopologyZone)
				t.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable = corev1.ScheduleAnyway
			}, "cpu=100m")
		}, solution{nodecause.Preference, "ScheduleAnyway spread", []string{"from Deployment shop/dns. Remove the ScheduleAnyway spread", "PREFERENCE_POLICY"}, 0.5}},

		"no smaller size, with anti-affinity and volumes": {[]string{"r6i.2xlarge"}, func(p *puzzle) {
			for i, pod := range p.Deployment("db", p.nodes(3, "r6i.2xlarge"), apart("db"), "cpu=1", "memory=12Gi") {
				p.Volume(pod, Zones[i])
			}
		}, solution{nodecause.PoolRequirement, "does not allow r6i.large", []string{"Allow r6i.large in NodePool main."}, 0.75}},

		"several requirements at once": {nil, func(p *puzzle) {
			p.pool.Spec.Template.Spec.Requirements = append(p.pool.Spec.Template.Spec.Requirements[:1], In(awsv1.LabelInstanceFamily, "c6a"),
				karpv1.NodeSelectorRequirementWithMinValues{Key: awsv1.LabelInstanceCPU, Operator: corev1.NodeSelectorOpGt, Values: []string{"7"}},
				karpv1.NodeSelectorRequirementWithMinValues{Key: awsv1.LabelInstanceSize, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"large", "xlarge"}})
			p.Deployment("web", p.nodes(1, "c6a.2xlarge"), nil, "cpu=3")
		}, solution{nodecause.PoolRequirement, "instance-cpu Gt [7] and karpenter.k8s.aws/instance-size NotIn", []string{"Allow c6a.xlarge"}, 0.5}},

		"a required anti-affinity, and nothing milder": {[]string{"c6a.large"}, func(p *puzzle) {
			p.Deployment("web", p.nodes(2, "c6a.large"), apart("web"), "cpu=100m")
		}, solution{nodecause.PodConstraint, "required pod anti-affinity", []string{"Remove the required pod anti-affinity"}, 0.5}},

		"a required anti-affinity is named, and another family offered": {[]string{"m5.large"}, func(p *puzzle) {
			p.Deployment("web", p.nodes(2, "m5.large"), apart("web"), "cpu=100m")
		}, solution{nodecause.PodConstraint, "required pod anti-affinity", []string{"Allow c6a.large"}, 0.203}},

		"another workload's anti-affinity": {[]string{"c6a.large"}, func(p *puzzle) {
			nodes := p.nodes(2, "c6a.large")
			p.Deployment("web", nodes[:1], nil, "cpu=100m")
			p.Deployment("db", nodes[1:], apart("web"), "cpu=1")
		}, solution{nodecause.PodConstraint, "Deployment shop/db has a required pod anti-affinity", []string{"from Deployment shop/db"}, 0.5}},

		"a volume's zone": {[]string{"c6a.large"}, func(p *puzzle) {
			for i, pod := range p.Deployment("db", p.nodes(2, "c6a.large"), nil, "cpu=100m") {
				p.Volume(pod, Zones[i])
			}
		}, solution{nodecause.Volume, "us-east-1a", nil, 0}},

		"a cordon": {[]string{"c6a.large"}, func(p *puzzle) {
			nodes := p.nodes(2, "c6a.large")
			p.Deployment("web", nodes[:1], nil, "cpu=100m")
			nodes[1].Node.Spec.Taints, nodes[1].Node.Annotations[karpv1.DoNotDisruptAnnotationKey] = templatetest.Taints(corev1.TaintNodeUnschedulable+":NoSchedule"), "true"
		}, solution{nodecause.NodeTaint, "unschedulable", nil, 0}},

		"the limit on pods": {[]string{"c6a.large"}, func(p *puzzle) {
			nodes := p.nodes(2, "c6a.large")
			p.Deployment("web", lo.Flatten(lo.Times(20, func(int) []Machine { return nodes })), nil, "cpu=10m")
		}, solution{nodecause.MaxPods, "which is 29 on n1", nil, 0}},

		"a DaemonSet on each of many small nodes": {[]string{"c6i.large"}, func(p *puzzle) {
			p.poolOf("large", "c6i.2xlarge")
			nodes := p.nodes(6, "c6i.large")
			p.Deployment("svc", nodes, nil, "cpu=700m")
			set := &appsv1.DaemonSet{Namespace: "shop", Name: "agent", UID: "agent"}
			for _, m := range nodes {
				agent := p.Pod(m, "agent-"+m.Node.Name, "cpu=1")
				agent.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", UID: "agent", Controller: new(true)}}
				set.Spec.Template.Spec.Containers = agent.Spec.Containers
			}
			p.Objects = append(p.Objects, set)
		}, solution{nodecause.PoolOrder, "DaemonSet shop/agent requests 1 cpu", []string{"Put NodePool large ahead", "Allow c6a.large", "Allow c6i.2xlarge"}, 0.33}},

		"DaemonSets": {[]string{"c6a.large", "c6a.xlarge"}, func(p *puzzle) {
			m := p.nodes(1, "c6a.xlarge")
			p.Deployment("web", m, nil, "cpu=1")
			agent := p.Pod(m[0], "agent", "cpu=1200m")
			agent.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", Controller: new(true)}}
			p.Objects = append(p.Objects, &appsv1.DaemonSet{Namespace: "shop", Name: "agent"})
		}, solution{nodecause.NoCheaperType, "DaemonSet shop/agent the most: 1200m", nil, 0}},

		"a pod that selects the type": {[]string{"c6a.large", "c6a.2xlarge", "c6g.large"}, func(p *puzzle) {
			p.Deployment("web", p.nodes(1, "c6a.2xlarge"), selecting(corev1.LabelInstanceTypeStable, "c6a.2xlarge"), "cpu=1")
		}, solution{nodecause.PodPinsSize, "instance-type=c6a.2xlarge", []string{"Stop selecting by"}, 0.75}}, // Not c6g.large, which is arm64.

		"a GPU that is never given up": {[]string{"g4dn.xlarge", "c6a.large"}, func(p *puzzle) {
			p.Deployment("train", p.nodes(1, "g4dn.xlarge"), selecting(awsv1.LabelInstanceFamily, "g4dn"), "cpu=1")
		}, solution{nodecause.NoCheaperType, "instance-family=g4dn", nil, 0}},

		"a weight": {[]string{"c6a.2xlarge"}, func(p *puzzle) {
			p.pool.Spec.Weight = new(int32(50))
			p.poolOf("small", "c6a.large")
			p.Deployment("web", p.nodes(1, "c6a.2xlarge"), nil, "cpu=1")
		}, solution{nodecause.PoolOrder, "its weight is higher (50 against 0)", []string{"Put NodePool small ahead of main, with a weight of 51", "Allow c6a.large"}, 0.75}},

		"the order of names": {[]string{"c6a.2xlarge"}, func(p *puzzle) {
			p.poolOf("cheap", "c6a.large")
			p.Deployment("web", p.nodes(1, "c6a.2xlarge"), nil, "cpu=1")
		}, solution{nodecause.PoolOrder, "later in the alphabet", []string{"with a weight of 1", "Allow c6a.large"}, 0.75}},

		"the limit of the preferred pool": {[]string{"c6a.2xlarge"}, func(p *puzzle) {
			small := p.poolOf("small", "c6a.large")
			small.Spec.Weight, small.Spec.Limits = new(int32(50)), karpv1.Limits(templatetest.Resources("cpu=1", "memory=100Gi"))
			p.Deployment("web", p.nodes(1, "c6a.2xlarge"), nil, "cpu=1")
		}, solution{nodecause.PoolLimit, "limit of 1 for cpu", []string{"In the limits of NodePool small, raise cpu to 2.", "Allow c6a.large"}, 0.75}},

		"minValues": {[]string{"c6a.large", "c6a.xlarge", "c6a.2xlarge"}, func(p *puzzle) {
			p.pool.Spec.Template.Spec.Requirements[1].MinValues = new(3)
			p.Deployment("web", p.nodes(1, "c6a.2xlarge"), nil, "cpu=1")
		}, solution{nodecause.MinValues, "wants 3 values", []string{"to 2 in NodePool main"}, 0.75}},

		"a budget of one node, which stops merges": {[]string{"c6a.xlarge", "m6a.xlarge"}, func(p *puzzle) {
			p.pool.Spec.Disruption.Budgets[0].Nodes = "10%"
			nodes := lo.Times(2, func(i int) Machine { return p.Node(p.pool, fmt.Sprint("n", i), "c6a.xlarge", Zones[0]) })
			p.Deployment("web", nodes, nil, "cpu=1940m", "memory=5Gi")
		}, solution{nodecause.BudgetOfOne, "never merges", []string{"disrupt 51% of its nodes"}, 0.435}},

		"two nodes that Karpenter never tries together": {[]string{"c6a.xlarge", "m6a.xlarge"}, func(p *puzzle) {
			nodes := lo.Times(2, func(i int) Machine { return p.Node(p.pool, fmt.Sprint("n", i), "c6a.xlarge", Zones[0]) })
			p.Deployment("web", lo.Flatten([][]Machine{nodes, nodes}), nil, "cpu=970m", "memory=2500Mi")
			// These come first in its order, and cannot be merged.
			full := lo.Times(2, func(i int) Machine { return p.Node(p.pool, fmt.Sprint("full", i), "m6a.xlarge", Zones[0]) })
			p.Deployment("db", full, nil, "cpu=3500m", "memory=13Gi")
		}, solution{nodecause.NotMerged, "other families than c6a", []string{"Take the family c6a out"}, 0.435}},

		"room on a node that is within its consolidateAfter": {[]string{"c6a.large"}, func(p *puzzle) {
			p.pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("1h")
			nodes := p.nodes(2, "c6a.large")
			p.Deployment("web", nodes, nil, "cpu=100m")
			nodes[1].Claim.Status.LastPodEventTime = metav1.Now()
		}, solution{nodecause.ConsolidateAfter, "There is room for its pods", nil, 0}},

		"a node that is not Ready": {[]string{"c6a.large"}, func(p *puzzle) {
			m := p.nodes(1, "c6a.large")
			p.Deployment("web", m, nil, "cpu=1")
			m[0].Node.Status.Conditions[0].Status = corev1.ConditionUnknown
		}, solution{nodecause.NotReady, "NodeRepair", nil, 0}},

		"a drain that a budget holds up": {[]string{"c6a.large"}, func(p *puzzle) {
			m := p.nodes(1, "c6a.large")
			p.Deployment("web", m, nil, "cpu=1")
			p.protect("web")
			m[0].Claim.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(-time.Hour)))
		}, solution{nodecause.PodDisruptionBudget, "", []string{"maxUnavailable: 1. Its only pod is then down"}, 1}},

		"a pod's do-not-disrupt": {[]string{"c6a.large", "c6a.2xlarge"}, func(p *puzzle) {
			p.Deployment("web", p.nodes(1, "c6a.2xlarge"), func(t *corev1.PodTemplateSpec) {
				t.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
			}, "cpu=1")
		}, solution{nodecause.DoNotDisrupt, "", []string{"do-not-disrupt from Deployment shop/web"}, 0.75}},

		"a blocker and a size together": {[]string{"c6a.2xlarge"}, func(p *puzzle) {
			p.pool.Spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyWhenEmpty
			p.Deployment("web", p.nodes(1, "c6a.2xlarge"), nil, "cpu=1")
		}, solution{nodecause.Policy, "does not allow c6a.large", []string{"WhenEmptyOrUnderutilized in NodePool main. Allow c6a.large"}, 0.75}},

		"every blocker": {[]string{"c6a.large", "c6a.2xlarge"}, func(p *puzzle) {
			p.pool.Spec.Disruption.Budgets, p.pool.Spec.Disruption.ConsolidateAfter = []karpv1.Budget{{Nodes: "0"}}, karpv1.MustParseNillableDuration("Never")
			m := p.nodes(1, "c6a.2xlarge")
			m[0].Node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
			p.Deployment("web", m, nil, "cpu=1")
			p.protect("web")
		}, solution{nodecause.ConsolidateAfter, "allows no eviction", []string{"maxUnavailable: 1. Let NodePool main disrupt 10%"}, 0.75}},

		"the spot gate": {nil, func(p *puzzle) {
			p.market(t)
			p.pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{In(karpv1.CapacityTypeLabelKey, "spot"), In(awsv1.LabelInstanceFamily, "c5", "m5", "r5", "c6a", "m6a", "c6i")}
			p.Deployment("web", p.spot(p.nodes(1, "m5.4xlarge")), nil, "cpu=1")
		}, solution{nodecause.SpotToSpot, "it is off", []string{"Turn on the controller's gate"}, 0.9}},

		"a spot node that the gate would not move": {[]string{"c6a.large"}, func(p *puzzle) {
			p.market(t)
			p.pool.Spec.Template.Spec.Requirements[0].Values = []string{"spot"}
			p.Deployment("dns", p.spot(p.nodes(2, "c6a.large")), preferablyApart("dns"), "cpu=100m")
		}, solution{nodecause.Preference, "", []string{"Remove the preferred", "PREFERENCE_POLICY"}, 0.5}},

		"a shortage that Karpenter is waiting out": {[]string{"x2gd.4xlarge", "r6g.8xlarge"}, func(p *puzzle) {
			p.market(t, "x2gd.4xlarge")
			p.Deployment("store", p.nodes(1, "r6g.8xlarge"), nil, "cpu=12", "memory=200Gi")
		}, solution{nodecause.NotOffered, "EC2 has no x2gd.4xlarge", []string{"Allow x8g.4xlarge"}, 0.03}},

		"a shortage that it has just forgotten": {[]string{"x2gd.4xlarge", "r6g.8xlarge"}, func(p *puzzle) {
			p.market(t)
			m := p.nodes(1, "r6g.8xlarge")
			p.Deployment("store", m, nil, "cpu=12", "memory=200Gi")
			p.refuse(m[0], 200*time.Second)
		}, solution{nodecause.ReplacementFails, "EC2 has no x2gd.4xlarge", []string{"Allow x8g.4xlarge", "Take x2gd.4xlarge out of NodePool main"}, 0.03}},

		"pending pods, which are not its own": {[]string{"c6a.large"}, func(p *puzzle) {
			m := p.nodes(1, "c6a.large")
			p.Deployment("web", m, nil, "cpu=1500m")
			for _, pod := range p.Deployment("late", []Machine{m[0], m[0]}, nil, "cpu=1500m") {
				pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}}
			}
		}, solution{nodecause.NoCheaperType, "cannot take pod shop/web-0,", nil, 0}},
	})
}
