package environment

import (
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment/awssim"
)

// Short names for the labels that specs use most.
const (
	ZoneLabel   = corev1.LabelTopologyZone
	ZoneIDLabel = "topology.k8s.aws/zone-id"
)

// ClusterName is the cluster that NodeClass selects the subnets, security groups and role of.
var ClusterName = awssim.ClusterName

// NodeClass returns an AL2023 class. In the simulator, its subnets are in zones a, b and c.
func NodeClass(name string) *awsv1.EC2NodeClass {
	return &awsv1.EC2NodeClass{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: awsv1.EC2NodeClassSpec{
			Role:                       "KarpenterNodeRole-" + ClusterName,
			AMISelectorTerms:           []awsv1.AMISelectorTerm{{Alias: "al2023@latest"}},
			SubnetSelectorTerms:        []awsv1.SubnetSelectorTerm{{Tags: map[string]string{"karpenter.sh/discovery": ClusterName}}},
			SecurityGroupSelectorTerms: []awsv1.SecurityGroupSelectorTerm{{Tags: map[string]string{"karpenter.sh/discovery": ClusterName}}},
		},
	}
}

// AllZones selects the simulator's six subnets.
func AllZones() []awsv1.SubnetSelectorTerm {
	return []awsv1.SubnetSelectorTerm{{Tags: map[string]string{"zones": "all"}}}
}

// NodePool returns a pool of on-demand c, m and r types of up to 16 vCPUs that never consolidates and has no
// disruption budget. A requirement given here replaces the default one for its key.
func NodePool(name, class string, requirements ...karpv1.NodeSelectorRequirementWithMinValues) *karpv1.NodePool {
	given := map[string]bool{}
	for _, requirement := range requirements {
		given[requirement.Key] = true
	}
	for _, requirement := range []karpv1.NodeSelectorRequirementWithMinValues{
		In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeOnDemand),
		In(awsv1.LabelInstanceCategory, "c", "m", "r"),
		Requirement(awsv1.LabelInstanceCPU, corev1.NodeSelectorOpLt, "17"),
	} {
		if !given[requirement.Key] {
			requirements = append(requirements, requirement)
		}
	}
	return &karpv1.NodePool{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: karpv1.NodePoolSpec{
			Template: karpv1.NodeClaimTemplate{Spec: karpv1.NodeClaimTemplateSpec{
				NodeClassRef: &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: class},
				Requirements: requirements,
				ExpireAfter:  karpv1.MustParseNillableDuration("Never"),
			}},
			Disruption: karpv1.Disruption{ConsolidateAfter: karpv1.MustParseNillableDuration("Never"), Budgets: []karpv1.Budget{{Nodes: "100%"}}},
		},
	}
}

// Requirement returns a NodePool requirement.
func Requirement(key string, operator corev1.NodeSelectorOperator, values ...string) karpv1.NodeSelectorRequirementWithMinValues {
	return karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: operator, Values: values}
}

// In returns a NodePool requirement with that operator.
func In(key string, values ...string) karpv1.NodeSelectorRequirementWithMinValues {
	return Requirement(key, corev1.NodeSelectorOpIn, values...)
}

// PodOption changes the pods of a workload.
type PodOption func(*corev1.PodTemplateSpec)

// Pods returns a Deployment whose pods are labelled app=name and ask for one CPU.
func Pods(name string, replicas int32, options ...PodOption) *appsv1.Deployment {
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			TerminationGracePeriodSeconds: new(int64(1)),
			Containers:                    []corev1.Container{{Name: "pause", Image: "registry.k8s.io/pause:3.10"}},
		},
	}
	for _, option := range append([]PodOption{CPU("1")}, options...) {
		option(&template)
	}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: Namespace},
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	}
}

// CPU sets the pod's request.
func CPU(quantity string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(quantity)}
	}
}

// Selecting adds to the pod's node selector.
func Selecting(key, value string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		if pod.Spec.NodeSelector == nil {
			pod.Spec.NodeSelector = map[string]string{}
		}
		pod.Spec.NodeSelector[key] = value
	}
}

// OnPool aims the pod at one NodePool.
func OnPool(name string) PodOption { return Selecting(karpv1.NodePoolLabelKey, name) }

// Tolerating tolerates the taints with these keys.
func Tolerating(keys ...string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		for _, key := range keys {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
		}
	}
}

// ApartBy keeps the workload's pods in different domains of a topology key.
func ApartBy(key string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		if pod.Spec.Affinity == nil {
			pod.Spec.Affinity = &corev1.Affinity{}
		}
		pod.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
		}}
	}
}

// OnePerNode gives each of the workload's pods a node of its own.
func OnePerNode() PodOption { return ApartBy(corev1.LabelHostname) }

// Grace sets the pod's grace period, all of which it takes to stop.
func Grace(seconds int64) PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.TerminationGracePeriodSeconds = &seconds }
}

// NeverReady adds a readiness probe that the pause image cannot pass.
func NeverReady() PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}}}
	}
}

// SpreadBy adds a hard spread, with a skew of one, over a topology key.
func SpreadBy(key string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
			TopologyKey: key, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		})
	}
}

// SpreadOver is SpreadBy with minDomains. Without it, kube-scheduler fills the first domain whose node joins, since it
// knows of no other.
func SpreadOver(domains int32, key string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		SpreadBy(key)(pod)
		pod.Spec.TopologySpreadConstraints[len(pod.Spec.TopologySpreadConstraints)-1].MinDomains = &domains
	}
}

// MonitoringCase is the path, from Paths.Root, of a manifest whose pod is stuck because of one space in a subnet ID.
const MonitoringCase = "internal/diagnose/pod/testdata/monitoring.yaml"
