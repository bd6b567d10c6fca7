package pod_test

import (
	"encoding/json"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

func container(name string, requests ...string) corev1.Container {
	return corev1.Container{Name: name, Resources: corev1.ResourceRequirements{Requests: quantities(requests...)}}
}

func (w *world) setKubelet(config string) {
	lo.Must0(json.Unmarshal([]byte(config), &w.class.Spec.Kubelet))
}

func (w *world) ownedByDeployment() {
	w.pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = "5fdf4"
	w.pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web-5fdf4", Controller: new(true)}}
}

func (w *world) addLimitRange(namespace string, item corev1.LimitRangeItem) {
	item.Type = corev1.LimitTypeContainer
	w.others = append(w.others, &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "defaults"},
		Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{item}}})
}

// on pins the pool to one type before the rest of a case is set up.
func on(instanceType string, given func(*world)) func(*world) {
	return func(w *world) { w.catalog = smallCatalog; w.require(isIn(typeKey, instanceType)); given(w) }
}

func TestARequestIsNamedWhereItIsWritten(t *testing.T) {
	runAll(t, []stuckCase{{
		name: "an init container", cause: podcause.CauseResources,
		given: on("m5.large", func(w *world) {
			w.ownedByDeployment()
			w.pod.Spec.InitContainers = []corev1.Container{container("a", "cpu", "2"), container("migrate", "cpu", "2200m")}
		}),
		says:  []string{"init container migrate requests 2.2 cpu", "in Deployment web, lower the request of init container migrate to 1930m"},
		cites: []string{"Pod app spec.initContainers[1].resources.requests.cpu"},
	}, {
		name: "a sidecar and a container", cause: podcause.CauseResources,
		given: on("m5.large", func(w *world) {
			w.pod.Spec.Containers, w.pod.Spec.InitContainers = []corev1.Container{container("app", "cpu", "1")}, []corev1.Container{container("proxy", "cpu", "1")}
			w.pod.Spec.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}),
		says: []string{"2 cpu (1 for sidecar proxy and 1 for container app)", "add up to at most 1930m"},
	}, {
		name: "millicores without their unit", cause: podcause.CauseResources,
		given: func(w *world) {
			w.require(isIn(karpv1.CapacityTypeLabelKey, "spot"))
			w.request("cpu", "500")
		},
		says: []string{"requests 500 cpu", "Write cpu: 500m"}, omits: []string{"spot"},
	}, {
		name: "a large request that EC2 cannot meet today", cause: podcause.CauseCapacity,
		given: func(w *world) {
			w.request("cpu", "100")
			w.obstacle = func(string, string, string) *podcause.Obstacle {
				return &podcause.Obstacle{Kind: podcause.ObstacleRefused}
			}
		},
		omits: []string{"100m"},
	}, {
		name: "a LimitRange's default for a DaemonSet", cause: podcause.CauseResources,
		given: on("m5.large", func(w *world) {
			w.addDaemonSet("agent")
			w.addLimitRange("kube-system", corev1.LimitRangeItem{DefaultRequest: quantities("cpu", "1")})
			w.request("cpu", "1500m")
		}),
		// Karpenter reads the template, and so launches a node that the pod will not fit on.
		scheduled: true,
		says:      []string{"agent 1, the default of LimitRange kube-system/defaults", "Give DaemonSet kube-system/agent a cpu request of its own, of at most 430m"},
	}, {
		name: "a LimitRange that would refuse the lower request", cause: podcause.CauseResources,
		given: on("m5.large", func(w *world) {
			w.addLimitRange("default", corev1.LimitRangeItem{Min: quantities("cpu", "2")})
			w.request("cpu", "2")
		}),
		says: []string{"Add m5.2xlarge"}, omits: []string{"ower the request"},
	}, {
		name: "another maker's GPU", cause: podcause.CauseResources,
		given: func(w *world) { w.require(isIn(awsv1.LabelInstanceFamily, "g4ad")); w.request("nvidia.com/gpu", "1") },
		says:  []string{"has amd.com/gpu", "Add g4dn"},
	}})
}

func TestTheClassIsASourceOfConstraints(t *testing.T) {
	runAll(t, []stuckCase{{
		name: "maxPods", cause: podcause.CauseResources,
		given: on("m5.large", func(w *world) { w.setKubelet(`{"maxPods": 1}`); w.addDaemonSet("cni"); w.addDaemonSet("proxy") }),
		says:  []string{"sets kubelet.maxPods: 1", "2 slots (cni and proxy)", "raise it to at least 3"}, cites: []string{"EC2NodeClass main spec.kubelet.maxPods"},
	}, {
		name: "podsPerCore", cause: podcause.CauseResources,
		given: on("m5.large", func(w *world) { w.setKubelet(`{"podsPerCore": 1}`); w.addDaemonSet("cni"); w.addDaemonSet("proxy") }),
		says:  []string{"sets kubelet.podsPerCore: 1"},
	}, {
		name: "a reservation of what the pod does not request", cause: podcause.CauseResources,
		given: on("m5.large", func(w *world) { w.setKubelet(`{"systemReserved": {"memory": "100Gi", "cpu": "100m"}}`) }),
		says:  []string{"sets kubelet.systemReserved.memory: 100Gi", "Lower or remove kubelet.systemReserved.memory"},
	}, {
		name: "a usual reservation is not trimmed", cause: podcause.CauseResources,
		given: on("m5.large", func(w *world) { w.setKubelet(`{"kubeReserved": {"cpu": "200m"}}`); w.request("cpu", "1900m") }),
		says:  []string{"sets kubelet.kubeReserved.cpu: 200m"}, omits: []string{"remove kubelet"},
	}, {
		name: "the wrong one of Bottlerocket's disks", cause: podcause.CauseResources,
		given: on("m5.large", func(w *world) {
			w.class.Spec.AMISelectorTerms[0].Alias = "bottlerocket@latest"
			w.class.Spec.BlockDeviceMappings = []*awsv1.BlockDeviceMapping{{DeviceName: new("/dev/xvda"), EBS: &awsv1.BlockDevice{VolumeSize: new(resource.MustParse("200Gi"))}}}
			w.request("ephemeral-storage", "100Gi")
		}),
		says: []string{"volumeSize of /dev/xvdb"}, cites: []string{"EC2NodeClass main spec.blockDeviceMappings"},
	}, {
		name: "folded TOML", cause: podcause.CauseUserData, scheduled: true,
		given: on("m5.large", func(w *world) {
			w.class.Spec.AMISelectorTerms[0].Alias, w.class.Spec.UserData = "bottlerocket@latest", new("[settings.kubernetes] token = \"secret\" qps = 20\n")
		}),
		says: []string{"not valid TOML", `"userData: |"`}, omits: []string{"secret"},
	}, {
		name: "a broken MIME archive", cause: podcause.CauseUserData, scheduled: true,
		given: on("m5.large", func(w *world) {
			w.class.Spec.UserData = new("MIME-Version: 1.0 Content-Type: multipart/mixed; boundary=a\n--a\nsecret\n")
		}),
		says: []string{"not a valid MIME archive"}, omits: []string{"secret"},
	}, {
		name: "no image, and so no status", cause: podcause.CauseAMI,
		given: func(w *world) {
			w.selectSubnets()
			w.selectAMIs()
			w.pools[0].StatusConditions().SetUnknown(karpv1.ConditionTypeNodeClassReady)
		},
		says: []string{"has no image for any type that NodePool default allows"},
	}})
}

func TestAMistakeIsCorrectedAndNeverAccommodated(t *testing.T) {
	labelled := func(key, value string) func(*world) {
		return on("m5.large", func(w *world) {
			w.addPool("batch").Spec.Template.Labels = map[string]string{"workload": "batch"}
			w.pools[0].Spec.Template.Labels, w.pod.Spec.NodeSelector[key] = map[string]string{"workload": "general"}, value
		})
	}
	alone := func(key, value string) func(*world) {
		return on("m5.large", func(w *world) { w.pod.Spec.NodeSelector[key] = value })
	}
	runAll(t, []stuckCase{
		{name: "a value", given: labelled("workload", "genral"), cause: podcause.CauseSelector, says: []string{`Change "genral" to general`}, omits: []string{"dd "}},
		{name: "a key", given: labelled("worklaod", "general"), cause: podcause.CauseSelector, says: []string{"Change the key worklaod to workload"}, omits: []string{"dd "}},
		{name: "another tool's word", given: alone(archKey, "x86_64"), cause: podcause.CauseSelector, says: []string{`Change "x86_64" to amd64`}},
		{name: "a node group's label", given: alone("eks.amazonaws.com/capacityType", "ON_DEMAND"), cause: podcause.CauseSelector,
			says: []string{"Write karpenter.sh/capacity-type: on-demand"}, omits: []string{"dd "}},
		{name: "a plugin's label", given: alone("nvidia.com/gpu.present", "true"), cause: podcause.CauseSelector, says: []string{"a GPU plugin sets"}, omits: []string{"dd "}},
		{name: "a label that is only missing", given: alone("disk", "ssd"), cause: podcause.CauseSelector, says: []string{"Add disk: ssd"}},
		{name: "a label that would displace a running pod", cause: podcause.CauseSelector, omits: []string{"dd "}, given: func(w *world) {
			alone("disk", "ssd")(w)
			w.addFullNode(zoneA, "2").Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "disk", Operator: "DoesNotExist"}}}}}}}
		}},
		{name: "a toleration", cause: podcause.CauseTaint, says: []string{"Correct the pod's tolerations[0] to {key: dedicated"},
			given: on("m5.large", func(w *world) { taint(w.pools[0], "dedicated"); w.tolerate("dedicted") })},
		{name: "a resource", cause: podcause.CauseResources, says: []string{"Write nvidia.com/gpu for nvidia.com/gpus"},
			given: on("g4dn.2xlarge", func(w *world) { w.request("nvidia.com/gpus", "1") })},
	})
}

func TestTopologyMistakes(t *testing.T) {
	twoOfThree := func(w *world) {
		w.require(isIn(zoneKey, zoneA, zoneB))
		w.spread(zoneKey)
		w.pod.Spec.TopologySpreadConstraints[0].MinDomains = new(int32(3))
		w.addFullNode(zoneA, "2")
		w.addFullNode(zoneB, "2")
	}
	near := func(namespace string) func(*world) {
		return on("m5.large", func(w *world) {
			other := w.addFullNode(zoneA, "2")
			other.Namespace, other.Labels["app"] = namespace, "redis"
			w.affinity().PodAffinity = (*corev1.PodAffinity)(apartFrom("redis"))
			other.Spec.NodeName = lo.Ternary(namespace == "default", "", other.Spec.NodeName)
		})
	}
	runAll(t, []stuckCase{
		{name: "minDomains", given: twoOfThree, cause: podcause.CauseTopology, says: []string{"Lower minDomains to 2", "add us-east-1c", "will not help"}},
		{name: "minDomains beside another team's pool", given: func(w *world) { twoOfThree(w); taint(w.addPool("other"), "other") }, cause: podcause.CauseTopology,
			says: []string{"Add us-east-1c", "nodeTaintsPolicy: Honor", "lower its minDomains to 2"}},
		{name: "affinity to another namespace", given: near("cache"), cause: podcause.CauseTopology,
			says: []string{"searches only the namespace default", "Add cache to that term's namespaces", "will not help"}},
		{name: "affinity to a pending pod", given: near("default"), cause: podcause.CauseTopology, says: []string{"is itself pending"}, omits: []string{"Remove"}},
		{name: "an old key", cause: podcause.CauseTopology, says: []string{"does not translate", "Write topology.kubernetes.io/zone"}, given: on("m5.large", func(w *world) {
			w.affinity().PodAntiAffinity = apartFrom("app")
			w.pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].TopologyKey = corev1.LabelFailureDomainBetaZone
		})},
	})
}

func TestAStaticPoolWithNoNodeIsNotToldToGrow(t *testing.T) {
	w := newWorld()
	w.pools[0].Spec.Replicas = new(int64(2))
	NewWithT(t).Expect(w.explain(t).Message()).To(And(ContainSubstring("StaticCapacity=true"), Not(ContainSubstring("Raise"))))
}
