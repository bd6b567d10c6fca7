package nodetemplate_test

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	. "github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// scene is a node with 2 CPUs that runs default/web, which takes 1500m, and a DaemonSet that selects scan=yes.
type scene struct {
	nodetemplate.Subject
	template *spec
	pod      *corev1.Pod
	set      *appsv1.DaemonSet
	daemon   *corev1.PodSpec
}

func newScene() *scene {
	s := &scene{Subject: stamped(launched(Pool(apis.InPlace)))}
	s.Pods, s.DaemonSets = []corev1.Pod{*Pod("cpu=1500m")}, []appsv1.DaemonSet{*DaemonSet("scan", "yes")}
	s.template, s.pod, s.set = &s.Pool.Spec.Template, &s.Pods[0], &s.DaemonSets[0]
	s.daemon = &s.set.Spec.Template.Spec
	s.daemon.Containers = []corev1.Container{asking("cpu=100m")}
	s.DaemonPod = asWritten
	return s
}

// asWritten is a DaemonSet's pod on another node, to which admission has added nothing.
func asWritten(set *appsv1.DaemonSet) *corev1.Pod { return &corev1.Pod{Spec: set.Spec.Template.Spec} }

func asking(requests ...string) corev1.Container { return Pod(requests...).Spec.Containers[0] }

func sidecar(container corev1.Container) corev1.Container {
	container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	return container
}

func requiring(terms ...corev1.NodeSelectorRequirement) *corev1.Affinity {
	selector := &corev1.NodeSelector{}
	for _, term := range terms {
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{term}})
	}
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}}
}

func in(key string, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

func ownedBy(set *appsv1.DaemonSet) []metav1.OwnerReference {
	return []metav1.OwnerReference{{UID: set.UID, Controller: new(true)}}
}

// sceneCase wants an edit in place if it has no reason.
type sceneCase struct {
	arrange func(*scene)
	reason  string
}

func runScenes(t *testing.T, edit func(*scene), cases map[string]sceneCase) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene()
			edit(s)
			c.arrange(s)
			set, pod := s.set.DeepCopy(), s.pod.DeepCopy()
			if plan := nodetemplate.Assess(s.Subject); c.reason == "" {
				g.Expect(plan).To(And(HaveField("Reason", ""), HaveField("Action", nodetemplate.Edit)))
			} else {
				g.Expect(plan).To(And(HaveField("Reason", ContainSubstring(c.reason)), HaveField("Action", nodetemplate.Replace)))
			}
			g.Expect([]any{s.set, s.pod}).To(Equal([]any{set, pod}), "the cache's objects are not changed")
		})
	}
}

func TestPodsThatNeedTheOldLabel(t *testing.T) {
	const fails = `the change to label "team" would fail pod default/web at the kubelet's next restart`
	runScenes(t, func(s *scene) {
		s.template.Labels["team"], s.pod.Spec.NodeSelector = "b", map[string]string{"team": "a"}
	}, map[string]sceneCase{
		"running":       {func(*scene) {}, fails},
		"only bound":    {func(s *scene) { s.pod.Status.Phase = corev1.PodPending }, fails},
		"label removed": {func(s *scene) { s.template.Labels = nil }, fails},
		"finished":      {func(s *scene) { s.pod.Status.Phase = corev1.PodSucceeded }, ""},
		"shutting down": {func(s *scene) { s.pod.DeletionTimestamp = new(metav1.Now()) }, ""},
		"by affinity":   {func(s *scene) { s.pod.Spec.NodeSelector, s.pod.Spec.Affinity = nil, requiring(in("team", "a")) }, fails},
		"either value":  {func(s *scene) { s.pod.Spec.NodeSelector, s.pod.Spec.Affinity = nil, requiring(in("team", "a", "b")) }, ""},
		"another term": {func(s *scene) {
			s.pod.Spec.NodeSelector, s.pod.Spec.Affinity = nil, requiring(in("team", "a"), in("tier", "gold"))
		}, ""},
		"needs it absent": {func(s *scene) {
			s.template.Labels = map[string]string{"team": "a", "new": ""}
			s.pod.Spec.Affinity = requiring(corev1.NodeSelectorRequirement{Key: "new", Operator: corev1.NodeSelectorOpDoesNotExist})
		}, `label "new" would fail pod default/web`},
		"its repair was pending":      {func(s *scene) { delete(s.Node.Labels, "team") }, fails},
		"in trouble over another key": {func(s *scene) { s.pod.Spec.NodeSelector = map[string]string{"theirs": "gone"} }, ""},
	})
}

func TestANewTaintAndWhatRuns(t *testing.T) {
	const barred = `taint "new:NoSchedule" would keep pod default/web of DaemonSet kube-system/agent from coming back`
	taint := func(text string) func(*scene) {
		return func(s *scene) { s.template.Spec.Taints[1] = Taint(text) }
	}
	runScenes(t, func(s *scene) {
		s.template.Spec.Taints = append(s.template.Spec.Taints, Taint("new:NoSchedule"))
		s.pod.OwnerReferences, s.daemon.NodeSelector = ownedBy(s.set), nil
		s.daemon.Tolerations = []corev1.Toleration{{Key: "dedicated", Value: "a"}}
	}, map[string]sceneCase{
		"a DaemonSet's pod":     {func(*scene) {}, barred},
		"another pod":           {func(s *scene) { s.DaemonSets = nil }, ""},
		"between two pods":      {func(s *scene) { s.Pods = nil }, "would keep the pod of DaemonSet kube-system/agent"},
		"behind startup taints": {func(s *scene) { s.Pods, s.Node.Spec.Taints = nil, Taints("dedicated=a:NoSchedule", "cni:NoSchedule") }, "would keep the pod"},
		"kept off by another": {func(s *scene) {
			s.Pods, s.Node.Spec.Taints = nil, Taints("dedicated=a:NoSchedule", "theirs:NoSchedule")
		}, ""},
		"pinned elsewhere":     {func(s *scene) { s.Pods, s.daemon.NodeName = nil, "other" }, ""},
		"being deleted":        {func(s *scene) { s.set.DeletionTimestamp = new(metav1.Now()) }, ""},
		"a new value":          {func(s *scene) { s.template.Spec.Taints = Taints("dedicated=b:NoSchedule") }, `taint "dedicated:NoSchedule" would keep`},
		"only a preference":    {taint("new:PreferNoSchedule"), ""},
		"tolerated by default": {taint("node.kubernetes.io/unschedulable:NoSchedule"), ""},
		"off the host network": {taint("node.kubernetes.io/network-unavailable:NoSchedule"), "would keep"},
		"on the host network": {func(s *scene) {
			taint("node.kubernetes.io/network-unavailable:NoSchedule")(s)
			s.daemon.HostNetwork = true
		}, ""},
	})
}

func TestTheSizeOfAnAttractedDaemonSet(t *testing.T) {
	const full = `the change to label "scan" would bring a pod of DaemonSet kube-system/agent that needs 900m of cpu, and the node has 500m free while it runs pod default/web`
	const unknown = "DaemonSet kube-system/agent has no pod yet"
	large := func(s *scene) { s.daemon.Containers[0] = asking("cpu=900m") }
	second := func(key, value, cpu string) func(*scene) {
		return func(s *scene) {
			other := DaemonSet(key, value)
			other.Name, other.UID, other.Spec.Template.Spec.Containers = "a", "a", []corev1.Container{asking(cpu)}
			s.DaemonSets = append(s.DaemonSets, *other)
		}
	}
	runScenes(t, func(s *scene) { s.template.Labels["scan"] = "yes" }, map[string]sceneCase{
		"fits":         {func(*scene) {}, ""},
		"fits exactly": {func(s *scene) { s.daemon.Containers[0] = asking("cpu=500m") }, ""},
		"too large":    {large, full},
		"a limit alone": {func(s *scene) {
			s.daemon.Containers[0].Resources = corev1.ResourceRequirements{Limits: Resources("cpu=900m")}
		}, full},
		"an init container": {func(s *scene) { s.daemon.InitContainers = []corev1.Container{asking("cpu=900m")} }, full},
		"a sidecar":         {func(s *scene) { s.daemon.InitContainers = []corev1.Container{sidecar(asking("cpu=800m"))} }, full},
		"overhead":          {func(s *scene) { s.daemon.Overhead = Resources("cpu=800m") }, full},
		"the pod's request": {func(s *scene) { s.daemon.Resources = &corev1.ResourceRequirements{Requests: Resources("cpu=900m")} }, full},
		"the pod's limit":   {func(s *scene) { s.daemon.Resources = &corev1.ResourceRequirements{Limits: Resources("memory=9Gi")} }, "9Gi of memory"},
		"grown by admission": {func(s *scene) {
			s.DaemonPod = func(*appsv1.DaemonSet) *corev1.Pod { return Pod("cpu=900m") }
		}, full},
		"an unknown overhead":                 {func(s *scene) { s.daemon.RuntimeClassName, s.DaemonPod = new("kata"), nil }, "RuntimeClass"},
		"never made, with no requests":        {func(s *scene) { s.daemon.Containers[0], s.DaemonPod = asking(), nil }, unknown},
		"never made, with requests":           {func(s *scene) { s.DaemonPod = nil }, unknown},
		"never made, with nothing to preempt": {func(s *scene) { s.DaemonPod, s.pod.Spec.PriorityClassName = nil, "system-node-critical" }, ""},
		"with another due that was never made": {func(s *scene) {
			second("team", "a", "cpu=1m")(s)
			s.DaemonPod = func(set *appsv1.DaemonSet) *corev1.Pod {
				return map[string]*corev1.Pod{"agent": asWritten(set)}[set.Name]
			}
		}, "DaemonSet kube-system/a has no pod yet"},
		"a known overhead": {func(s *scene) {
			s.daemon.RuntimeClassName, s.DaemonPod = new("kata"), func(*appsv1.DaemonSet) *corev1.Pod { return Pod("cpu=200m") }
		}, ""},
		"no place for a pod":     {func(s *scene) { s.Node.Status.Allocatable = Resources("cpu=2", "pods=1") }, "needs 1 of pods"},
		"an extended resource":   {func(s *scene) { s.daemon.Containers[0] = asking("nvidia.com/gpu=1") }, "1 of nvidia.com/gpu, and the node has 0 free"},
		"short of what it lacks": {func(s *scene) { s.pod.Spec.Containers[0] = asking("memory=9Gi") }, ""},
		"beside a finished pod":  {func(s *scene) { large(s); s.pod.Status.Phase = corev1.PodFailed }, ""},
		"beside a leaving pod":   {func(s *scene) { large(s); s.pod.DeletionTimestamp = new(metav1.Now()) }, full},
		"with another attracted": {second("scan", "yes", "cpu=450m"), "has 50m free"},
		"with another due":       {second("team", "a", "cpu=450m"), "has 50m free"},
		"with one long pending":  {second("team", "a", "cpu=1"), ""},
		"kept off by the pool":   {func(s *scene) { large(s); s.daemon.Tolerations = nil }, ""},
		"kept off for now": {func(s *scene) {
			large(s)
			s.daemon.Tolerations, s.Node.Spec.Taints = []corev1.Toleration{{Key: "dedicated", Value: "a"}}, Taints("dedicated=a:NoSchedule", "maintenance:NoSchedule")
		}, full},
		"by a dropped taint": {func(s *scene) {
			large(s)
			s.daemon.Tolerations, s.daemon.NodeSelector, s.template.Spec.Taints = nil, nil, nil
		}, `the change to taint "dedicated:NoSchedule" would bring`},
	})
}

func TestThePortsAndNeighboursOfAnAttractedDaemonSet(t *testing.T) {
	const taken, apart = "needs host port 9100, as pod default/web does", "anti-affinity keeps apart from pod default/web"
	port := func(p corev1.ContainerPort) func(*scene) {
		return func(s *scene) { s.daemon.Containers[0].Ports = []corev1.ContainerPort{p} }
	}
	avoiding := func(namespaces ...string) *corev1.Affinity {
		return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: "tier", Namespaces: namespaces, LabelSelector: &metav1.LabelSelector{}},
		}}}
	}
	runScenes(t, func(s *scene) {
		s.template.Labels["scan"] = "yes"
		s.pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 9100, HostIP: "10.0.0.1", Protocol: corev1.ProtocolTCP}}
	}, map[string]sceneCase{
		"the same port":    {port(corev1.ContainerPort{HostPort: 9100}), taken},
		"another protocol": {port(corev1.ContainerPort{HostPort: 9100, Protocol: corev1.ProtocolUDP}), ""},
		"another address":  {port(corev1.ContainerPort{HostPort: 9100, HostIP: "10.0.0.2"}), ""},
		"its own network":  {port(corev1.ContainerPort{ContainerPort: 9100}), ""},
		"the host network": {func(s *scene) { port(corev1.ContainerPort{ContainerPort: 9100})(s); s.daemon.HostNetwork = true }, taken},
		"a sidecar's port": {func(s *scene) {
			s.daemon.InitContainers = []corev1.Container{sidecar(corev1.Container{Ports: []corev1.ContainerPort{{HostPort: 9100}}})}
		}, taken},
		"it avoids the pod":       {func(s *scene) { s.daemon.Affinity = avoiding("default") }, apart},
		"the pod avoids it":       {func(s *scene) { s.pod.Spec.Affinity = avoiding("kube-system") }, apart},
		"in their own namespaces": {func(s *scene) { s.pod.Spec.Affinity, s.daemon.Affinity = avoiding(), avoiding() }, ""},
	})
}

// BenchmarkAssessAFullNode is the dearest verdict: 110 pods, 30 DaemonSets, and one of those attracted.
func BenchmarkAssessAFullNode(b *testing.B) {
	s := newScene()
	s.template.Labels["scan"], s.Node.Status.Allocatable = "yes", Resources("cpu=200", "pods=200")
	s.Pods = slices.Repeat(selecting("team", "a"), 110)
	s.DaemonSets = append(s.DaemonSets, slices.Repeat([]appsv1.DaemonSet{*DaemonSet("team", "a")}, 29)...)
	for b.Loop() {
		if plan := nodetemplate.Assess(s.Subject); plan.Action != nodetemplate.Edit {
			b.Fatal(plan.Reason)
		}
	}
}
