package workloads_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

func admitting() (c workloads.Cluster) {
	c.LimitRanges.Live = byKey(&corev1.LimitRange{}, `{metadata: {namespace: other, name: a}, spec: {limits: [{type: Container, defaultRequest: {cpu: 9}}]}}`,
		`{metadata: {namespace: shop, name: sizes}, spec: {limits: [{type: Container, defaultRequest: {cpu: 250m}, default: {memory: 1Gi}, max: {cpu: 8}}]}}`)
	c.RuntimeClasses.Live = byKey(&nodev1.RuntimeClass{}, `{metadata: {name: kata}, overhead: {podFixed: {cpu: 100m}}, scheduling: {nodeSelector: {metal: "yes"}, tolerations: [{key: metal}]}}`)
	c.PriorityClasses.Live = byKey(&schedulingv1.PriorityClass{}, `{metadata: {name: usual}, value: 10, globalDefault: true}`)
	c.PriorityClasses.Applied = byKey(&schedulingv1.PriorityClass{}, `{metadata: {name: patient}, value: 99, preemptionPolicy: Never}`)
	return c
}

func admitted(c workloads.Cluster, spec string) workloads.Effect {
	return play(c, nil, with(deployment, podSpec(spec)))
}

func requests(c corev1.Container) string {
	return c.Resources.Requests.Cpu().String() + " " + c.Resources.Requests.Memory().String()
}

func TestANewPodIsAsAdmissionLeavesIt(t *testing.T) {
	g := NewWithT(t)
	spec := func(patch string) corev1.PodSpec { return admitted(admitting(), patch).New[0].Spec }
	tolerated := func(patch string) []string {
		return lo.Map(spec(patch).Tolerations, func(t corev1.Toleration, _ int) string { return t.Key })
	}
	g.Expect(requests(spec(`{}`).Containers[0])).To(Equal("250m 1Gi"))
	g.Expect(requests(spec(`{containers: [{name: app, resources: {limits: {cpu: 2}}}]}`).Containers[0])).To(Equal("2 1Gi"))
	g.Expect(spec(`{hostNetwork: true, containers: [{name: app, ports: [{containerPort: 53}]}]}`).Containers[0].Ports).To(
		ConsistOf(corev1.ContainerPort{ContainerPort: 53, HostPort: 53, Protocol: "TCP"}))
	g.Expect(spec(`{runtimeClassName: kata}`)).To(And(HaveField("Overhead", HaveKey(corev1.ResourceCPU)), HaveField("NodeSelector", HaveKey("metal"))))
	g.Expect(tolerated(`{runtimeClassName: kata, containers: [{name: app, resources: {limits: {nvidia.com/gpu: 1}}}]}`)).To(
		ConsistOf("metal", "nvidia.com/gpu", corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable))
	g.Expect(tolerated(`{tolerations: [{operator: Exists}]}`)).To(ConsistOf(""))
	for class, want := range map[string]int32{`""`: 10, "patient": 99, "system-node-critical": 2_000_001_000} {
		g.Expect(spec(`{priorityClassName: `+class+`}`).Priority).To(HaveValue(Equal(want)), class)
	}
	g.Expect(spec(`{priorityClassName: patient}`).PreemptionPolicy).To(HaveValue(Equal(corev1.PreemptNever)))
}

func TestMatchLabelKeysSelectTheNewRevision(t *testing.T) {
	pod := admitted(among(nil), `{affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {}, matchLabelKeys: [pod-template-hash]}]}}}`).New[3]
	NewWithT(t).Expect(pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector.MatchExpressions).To(
		ConsistOf(metav1.LabelSelectorRequirement{Key: "pod-template-hash", Operator: "In", Values: []string{pod.Labels["pod-template-hash"]}}))
}

func TestPodsThatAdmissionRefusesAreNotMade(t *testing.T) {
	for spec, want := range map[string]string{
		`{priorityClassName: gold}`:                                         `there is no PriorityClass "gold"`,
		`{runtimeClassName: gvisor}`:                                        `there is no RuntimeClass "gvisor"`,
		`{containers: [{name: app, resources: {limits: {cpu: 9}}}]}`:        "under LimitRange sizes, the cpu limit of container app, 9, is above the maximum of 8",
		`{containers: [{name: app, resources: {requests: {memory: 2Gi}}}]}`: "the memory request of container app, 2Gi, is above its limit of 1Gi",
	} {
		NewWithT(t).Expect(admitted(admitting(), spec)).To(And(HaveField("New", BeEmpty()), HaveField("Rejected.Message", ContainSubstring(want))))
	}
}

func TestAKindThatCannotBeListedIsNotedWhereItMatters(t *testing.T) {
	var blind workloads.Cluster
	blind.LimitRanges.Unlisted, blind.RuntimeClasses.Unlisted, blind.PriorityClasses.Unlisted, blind.Claims.Unlisted = true, true, true, true
	g := NewWithT(t)
	g.Expect(admitted(blind, `{priorityClassName: system-cluster-critical, containers: [{name: app, resources: {limits: {cpu: 1, memory: 1Gi}}}]}`).Notes).To(BeEmpty())
	g.Expect(admitted(blind, `{priorityClassName: gold, runtimeClassName: kata, volumes: [{name: a, persistentVolumeClaim: {claimName: a}}]}`)).To(
		And(HaveField("New", HaveLen(4)), HaveField("Notes", HaveLen(4))))
}

func TestWhatAWebhookAddedIsCarriedOver(t *testing.T) {
	g := NewWithT(t)
	live := with(deployment, podSpec(`{nodeSelector: {old: x}, tolerations: [{key: old}], containers: [{name: logs}]}`))
	pods := lo.Map(replicas(4), func(pod *corev1.Pod, _ int) *corev1.Pod {
		return with(pod, `{metadata: {labels: {mesh: x}}, spec: {nodeSelector: {old: x, added: x}, tolerations: [{key: old}, {key: added}],
			containers: [{name: app, resources: {requests: {cpu: 3}}}, {name: logs}, {name: proxy, resources: {requests: {cpu: 1}}}]}}`)
	})
	pods[3].Labels["role"] = "leader"
	pod := play(among(pods), live, deployment).New[0]
	g.Expect(lo.Map(pod.Spec.Containers, func(c corev1.Container, _ int) string { return c.Name + " " + requests(c) })).To(ConsistOf("app 3 0", "proxy 1 0"))
	g.Expect(lo.Keys(pod.Labels)).To(ConsistOf("app", "mesh", "pod-template-hash"))
	g.Expect(lo.Keys(pod.Spec.NodeSelector)).To(ConsistOf("added"))
	g.Expect(pod.Spec.Tolerations).To(And(ContainElement(HaveField("Key", "added")), Not(ContainElement(HaveField("Key", "old")))))

	resized := play(among(pods), live, with(deployment, podSpec(`{containers: [{name: app, resources: {requests: {cpu: 2}}}]}`))).New[0]
	g.Expect(requests(resized.Spec.Containers[0])).To(Equal("2 0"))
	outdated := play(among(pods), with(live, `{status: {replicas: 4, updatedReplicas: 0}}`), deployment).New[0]
	g.Expect(outdated.Spec.Containers).To(HaveLen(1))
}
