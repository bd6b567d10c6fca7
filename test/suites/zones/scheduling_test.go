package zones_test

import (
	"fmt"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestZones(t *testing.T) { Run(t, "zones") }

const a, b, c = "us-east-1a", "us-east-1b", "us-east-1c"

// spelled returns zones as the values of a key.
func spelled(key string, zones ...string) []string {
	return lo.Map(zones, func(zone string, _ int) string { return lo.Ternary(key == ZoneIDLabel, AWS().ZoneID(zone), zone) })
}

func requiring(key string, values ...string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: "In", Values: values}}}},
		}}}
	}
}

// inGroup labels pods of several workloads alike, and makes the rules that they have so far about all of them.
func inGroup(pod *corev1.PodTemplateSpec) {
	pod.Labels["group"] = "one"
	group := &metav1.LabelSelector{MatchLabels: map[string]string{"group": "one"}}
	for i := range pod.Spec.TopologySpreadConstraints {
		pod.Spec.TopologySpreadConstraints[i].LabelSelector = group
	}
	if pod.Spec.Affinity != nil {
		pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector = group
	}
}

func zonesOf(workload *appsv1.Deployment) []string {
	GinkgoHelper()
	return Values(Bound(workload), ZoneLabel)
}

func claimNames() []string {
	return lo.Map(Claims(), func(claim karpv1.NodeClaim, _ int) string { return claim.Name })
}

var _ = Describe("Zone names and AZ IDs", func() {
	DescribeTable("spread six pods over the two zones that", Ours, func(spreadKey string, limit func(*karpv1.NodePool, *corev1.PodTemplateSpec)) {
		Start()
		pool, workload := NodePool("default", "main"), Pods("web", 6, CPU("3"), SpreadOver(2, spreadKey))
		limit(pool, &workload.Spec.Template)
		CreateReady(NodeClass("main"), pool, workload)
		Expect(zonesOf(workload)).To(ConsistOf(a, a, a, b, b, b))
		Expect(Get(pool).Spec.Template.Spec.Requirements).To(Equal(pool.Spec.Template.Spec.Requirements))
		Expect(PodsOf(workload)).To(HaveEach(HaveField("Spec.Affinity", Equal(workload.Spec.Template.Spec.Affinity))))
	},
		Entry("a pool allows by ID", ZoneLabel, func(pool *karpv1.NodePool, _ *corev1.PodTemplateSpec) {
			*pool = *NodePool("default", "main", In(ZoneIDLabel, spelled(ZoneIDLabel, a, b)...))
		}),
		Entry("a pool allows by name", ZoneIDLabel, func(pool *karpv1.NodePool, _ *corev1.PodTemplateSpec) {
			*pool = *NodePool("default", "main", In(ZoneLabel, a, b))
		}),
		Entry("a pool's NotIn leaves", ZoneIDLabel, func(pool *karpv1.NodePool, _ *corev1.PodTemplateSpec) {
			*pool = *NodePool("default", "main", Requirement(ZoneIDLabel, corev1.NodeSelectorOpNotIn, AWS().ZoneID(c)))
		}),
		Entry("the pods select by ID", ZoneLabel, func(_ *karpv1.NodePool, pod *corev1.PodTemplateSpec) {
			requiring(ZoneIDLabel, spelled(ZoneIDLabel, a, b)...)(pod)
		}),
		Entry("the pods select by name", ZoneIDLabel, func(_ *karpv1.NodePool, pod *corev1.PodTemplateSpec) { requiring(ZoneLabel, a, b)(pod) }),
	)

	It("send a pod that spreads by name to its volume's ID, though other zones are emptier", Ours, func() {
		Start()
		CreateManifest(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  csi: {driver: example.com, volumeHandle: data}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%s]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {volumeName: data, storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`, ZoneIDLabel, AWS().ZoneID(a)))
		first := Pods("first", 1, Selecting(ZoneLabel, a), inGroup)
		CreateReady(NodeClass("main"), NodePool("default", "main"), first)
		Bound(first)
		second := Pods("second", 1, CPU("3"), SpreadBy(ZoneLabel), inGroup)
		second.Spec.Template.Spec.TopologySpreadConstraints[0].MaxSkew = 2
		second.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
		Create(second)
		Expect(zonesOf(second)).To(ConsistOf(a))
	})

	It("place, in one round, pods that are pinned by name and kept apart by ID", Ours, func() {
		controller := Start()
		CreateReady(NodeClass("main"), NodePool("default", "main"))
		controller.Kill()
		workloads := lo.Map([]string{a, b, c}, func(zone string, _ int) *appsv1.Deployment {
			workload := Pods(zone, 1, Selecting(ZoneLabel, zone), ApartBy(ZoneIDLabel), inGroup)
			Create(workload)
			return workload
		})
		Start()
		Expect(lo.FlatMap(workloads, func(workload *appsv1.Deployment, _ int) []string { return zonesOf(workload) })).To(Equal([]string{a, b, c}))
		// Rounds are ten seconds apart.
		made := lo.Map(Claims(), func(claim karpv1.NodeClaim, _ int) time.Time { return claim.CreationTimestamp.Time })
		Expect(made).To(And(HaveLen(3), HaveEach(BeTemporally("~", made[0], 5*time.Second))))
	})

	It("pass over an unmanaged node that has the name and not the ID, and a zone that a running pod holds by ID", Parity, func() {
		Start()
		room := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("64"), corev1.ResourcePods: resource.MustParse("100")}
		Create(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "unmanaged", Labels: map[string]string{ZoneLabel: a, corev1.LabelHostname: "unmanaged"}},
			Status:     corev1.NodeStatus{Capacity: room, Allocatable: room, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		})
		holder := Pods("holder", 1, Selecting(ZoneIDLabel, AWS().ZoneID(a)), ApartBy(ZoneIDLabel), inGroup)
		CreateReady(NodeClass("main"), NodePool("default", "main", In(ZoneLabel, a, b)), holder)
		Expect(Bound(holder)).To(ConsistOf(HaveField("Name", Not(Equal("unmanaged")))))
		repelled := Pods("repelled", 1, OnPool("default"), CPU("3"), inGroup)
		Create(repelled)
		Expect(zonesOf(repelled)).To(ConsistOf(b))
		Expect(Claims()).To(HaveLen(2))
	})

	It("keep a spread through consolidation and drift, and then come to rest", Ours, func() {
		Start()
		pool := NodePool("default", "main", In(ZoneIDLabel, spelled(ZoneIDLabel, a, b)...))
		filler, web := Pods("filler", 2, CPU("9"), SpreadBy(ZoneLabel)), Pods("web", 4, CPU("500m"), SpreadBy(ZoneLabel))
		CreateReady(NodeClass("main"), pool, filler)
		Bound(filler)
		Create(web)
		Bound(web)
		Delete(filler)
		Edit(pool, func(pool *karpv1.NodePool) {
			pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
		})
		Eventually(func() []string { return Values(Nodes(), awsv1.LabelInstanceCPU) }, "4m").Should(ConsistOf("2", "2"))
		Expect(zonesOf(web)).To(ConsistOf(a, a, b, b))

		Edit(pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"version": "2"} })
		Eventually(func() []string { return Values(Nodes(), "version") }, "3m").Should(ConsistOf("2", "2"))
		Expect(zonesOf(web)).To(ConsistOf(a, a, b, b))
		Eventually(claimNames).Should(HaveLen(2))
		// Consolidation looks every ten seconds, and waits fifteen before it acts.
		Consistently(claimNames, "30s", "1s").Should(ConsistOf(claimNames()))
	})
})
