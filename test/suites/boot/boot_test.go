package boot_test

import (
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestBoot(t *testing.T) { Run(t, "AZ ID at boot") }

const (
	joined    = "plumbline_nodes_joined_total"
	fallbacks = "plumbline_zone_id_fallbacks_total"

	customUserData = `#!/bin/bash
/etc/eks/bootstrap.sh sandbox --kubelet-extra-args '--node-labels=topology.k8s.aws/zone-id=PLUMBLINE-ZONE-ID --register-with-taints=karpenter.sh/unregistered:NoExecute'`
)

func classOf(family string) *awsv1.EC2NodeClass {
	class := NodeClass(strings.ToLower(family))
	class.Spec.SubnetSelectorTerms = AllZones()
	class.Spec.AMISelectorTerms = []awsv1.AMISelectorTerm{{Alias: class.Name + "@latest"}}
	if family == awsv1.AMIFamilyAL2 || family == awsv1.AMIFamilyCustom { // AL2 has no alias on this version of Kubernetes.
		class.Spec.AMIFamily, class.Spec.AMISelectorTerms = &family, []awsv1.AMISelectorTerm{{ID: awssim.ImageAMD64}, {ID: awssim.ImageARM64}}
	}
	if family == awsv1.AMIFamilyCustom {
		class.Spec.UserData = new(customUserData)
	}
	return class
}

func expectBornWithZoneID(nodes []corev1.Node) {
	GinkgoHelper()
	instances := lo.KeyBy(AWS().Instances(), awssim.Instance.ProviderID)
	for _, node := range nodes {
		zone := instances[node.Spec.ProviderID].Zone
		Expect(FirstWrite(node).Labels).To(And(HaveKeyWithValue(ZoneIDLabel, zone.ID), HaveKeyWithValue(ZoneLabel, zone.Name),
			HaveKeyWithValue(corev1.LabelTopologyRegion, awssim.Region)), node.Labels[karpv1.NodePoolLabelKey])
	}
}

// withPromptTemplates has EC2 know of new templates at once. A launch does not wait for a zonal one that is slow.
func withPromptTemplates() {
	delays := awssim.DefaultDelays()
	delays.SlowTemplates = 0
	AWS().SetDelays(delays)
}

func zonalTemplates() []awssim.Template {
	return lo.Filter(AWS().Templates(), func(t awssim.Template, _ int) bool { return strings.Contains(t.UserData, ZoneIDLabel+"=use1") })
}

var _ = Describe("A node's first write", Ours, func() {
	It("has the AZ ID that the node keeps", func() {
		Running()
		web := Pods("web", 2, OnPool("e2e"), OnePerNode())
		CreateReady(NodeClass("e2e"), NodePool("e2e", "e2e"), web)
		for _, node := range Bound(web) {
			Expect(FirstWrite(node).Labels).To(HaveKeyWithValue(ZoneIDLabel, node.Labels[ZoneIDLabel]))
		}
	})

	It("has the ID, name and region of its zone, for every family, capacity type and way to choose a zone", func() {
		withPromptTemplates()
		zones := AWS().Zones()
		controller := Start()
		var nodes []corev1.Node
		for _, family := range []string{awsv1.AMIFamilyAL2023, awsv1.AMIFamilyAL2, awsv1.AMIFamilyBottlerocket, awsv1.AMIFamilyWindows2022, awsv1.AMIFamilyCustom} {
			var pools []client.Object
			var workloads []*appsv1.Deployment
			class := classOf(family)
			for _, zone := range zones[:2] {
				class.Spec.CapacityReservationSelectorTerms = append(class.Spec.CapacityReservationSelectorTerms,
					awsv1.CapacityReservationSelectorTerm{ID: AWS().AddReservation("m5.large", zone, 5)})
			}
			Create(class)
			for name, requirement := range map[string]karpv1.NodeSelectorRequirementWithMinValues{
				"open":     In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeOnDemand),
				"spot":     In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeSpot),
				"reserved": In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeReserved),
				"by-name":  In(ZoneLabel, zones[1].Name),
				"by-id":    In(ZoneIDLabel, zones[3].ID),
			} {
				name = class.Name + "-" + name
				pools = append(pools, NodePool(name, class.Name, requirement, In(corev1.LabelInstanceTypeStable, "m5.large", "c5.large")))
				workloads = append(workloads, Pods(name, 2, OnPool(name), OnePerNode()))
			}
			// One family at a time, since all at once would be past EC2's request limit.
			CreateReady(append(pools, lo.Map(workloads, func(w *appsv1.Deployment, _ int) client.Object { return w })...)...)
			nodes = append(nodes, lo.FlatMap(workloads, func(workload *appsv1.Deployment, _ int) []corev1.Node { return Bound(workload) })...)
		}

		expectBornWithZoneID(nodes)
		Expect(len(lo.Uniq(Values(nodes, ZoneIDLabel)))).To(BeNumerically(">=", 3))
		Expect(lo.Uniq(Values(nodes, karpv1.CapacityTypeLabelKey))).To(HaveLen(3))
		Eventually(Metric(controller, joined, "zone_id_at_boot", "true", "reason", "zonal_template")).Should(BeEquivalentTo(len(Nodes())))
		Expect(Metric(controller, joined, "zone_id_at_boot", "false")()).To(BeZero())
		Expect(Metric(controller, fallbacks)()).To(BeZero())
	})
})

var _ = Describe("A launch that cannot have zonal templates", Ours, func() {
	It("succeeds with only as many template slots as stock needs, and says why the label came late", func() {
		controller := Start()
		CreateReady(NodeClass("default"), NodePool("default", "default", In(corev1.LabelInstanceTypeStable, "m5.large", "m5.xlarge")))
		AWS().SetTemplateQuota(len(AWS().Templates()) + 2)
		web := Pods("web", 1)
		Create(web)

		node := Bound(web)[0]
		Expect(FirstWrite(node).Labels).NotTo(HaveKey(ZoneIDLabel))
		Expect(node.Labels).To(HaveKeyWithValue(ZoneIDLabel, AWS().ZoneID(node.Labels[ZoneLabel])))
		Expect(Metric(controller, fallbacks, "reason", "quota")()).To(BeEquivalentTo(1))
		Eventually(Metric(controller, joined, "zone_id_at_boot", "false", "reason", "quota")).Should(BeEquivalentTo(1))
		Eventually(Messages("ZoneIDFallback", Claims()[0].Name)).Should(ConsistOf(ContainSubstring("launch template quota")))
	})

	It("leaves the Custom family's token standing until registration corrects it", func() {
		controller := Start(Variables{"PLUMBLINE_LAUNCH_TEMPLATE_BUDGET": "0"})
		web := Pods("web", 1)
		CreateReady(classOf(awsv1.AMIFamilyCustom), NodePool("default", "custom"), web)

		node := Bound(web)[0]
		Expect(FirstWrite(node).Labels).To(HaveKeyWithValue(ZoneIDLabel, "PLUMBLINE-ZONE-ID"))
		Expect(node.Labels).To(HaveKeyWithValue(ZoneIDLabel, AWS().ZoneID(node.Labels[ZoneLabel])))
		Eventually(Metric(controller, joined, "zone_id_at_boot", "false", "reason", "budget"), 15*time.Second).Should(BeEquivalentTo(1))
	})
})

var _ = Describe("Zonal templates", Ours, func() {
	It("outlive a restart for as long as they are used, and no longer", func() {
		withPromptTemplates()
		first := Start()
		busy, idle := Pods("busy", 1, OnPool("busy"), OnePerNode()), Pods("idle", 1, OnPool("idle"))
		one := In(corev1.LabelInstanceTypeStable, "m5.large")
		CreateReady(NodeClass("default"), NodePool("busy", "default", one), NodePool("idle", "default", one), busy, idle)
		expectBornWithZoneID(append(Bound(busy), Bound(idle)...))
		inUse := lo.Filter(AWS().Templates(), func(t awssim.Template, _ int) bool { return t.Tags[karpv1.NodePoolLabelKey] == "busy" })
		Expect(zonalTemplates()).To(HaveLen(6))

		first.Kill()
		Start()
		// An elected provider of upstream's would delete them all together.
		Eventually(func() []awssim.Template {
			Edit(busy, func(busy *appsv1.Deployment) { *busy.Spec.Replicas++ })
			expectBornWithZoneID(Bound(busy))
			return AWS().Templates()
		}, 5*time.Minute, 15*time.Second).Should(Equal(inUse))
	})
})
