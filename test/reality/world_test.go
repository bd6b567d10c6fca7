package reality_test

// This file draws a cluster's manifests from a seed.

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
)

// catalogue has 73 types, as the official controller's CPU time grows with their number. It fetches no prices unless one is metal.
var catalogue = regexp.MustCompile(`^[cmr](5|6i|6a|6g|7i|7g)\.(large|xlarge|2xlarge|4xlarge)$|^m6i\.metal$`)

var zones = []string{"us-east-1a", "us-east-1b", "us-east-1c"}

const (
	// teamKey is both the label and the taint of a pool that is set aside.
	teamKey       = "team"
	spot          = karpv1.CapacityTypeSpot
	onDemand      = karpv1.CapacityTypeOnDemand
	storageDriver = "ebs.csi.aws.com"
)

// A world is what a team keeps in Git.
type world struct {
	*rand.Rand
	gates        string
	storage      []client.Object
	budgets      []*policyv1.PodDisruptionBudget
	classes      []*awsv1.EC2NodeClass
	pools        []*karpv1.NodePool
	daemonSets   []*appsv1.DaemonSet
	deployments  []*appsv1.Deployment
	statefulSets []*appsv1.StatefulSet
}

func pick[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *world) chance(percent int) bool { return w.IntN(100) < percent }

func (w *world) between(least, most int) int32 { return int32(least + w.IntN(most-least+1)) }

func newWorld(seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0x706c616e))}
	w.gates = fmt.Sprintf("StaticCapacity=true,SpotToSpotConsolidation=%t", w.chance(30))
	w.addClass("main")
	w.addGeneralPool()
	others := []func(){w.addSpotPool, w.addDataPool, w.addArmPool, w.addStaticPool}
	for _, i := range w.Perm(len(others))[:w.between(1, 3)] {
		others[i]()
	}
	w.addDaemonSet("cni", "100m", "128Mi").Spec.Template.Spec.PriorityClassName = "system-node-critical"
	if w.chance(60) {
		w.addDaemonSet("logs", pick(w, "50m", "200m"), "256Mi")
	}
	for i := range w.between(8, 15) {
		w.addWorkload(fmt.Sprint("app-", i))
	}
	return w
}

func (w *world) addClass(name string) {
	class := NodeClass(name)
	class.Spec.SubnetSelectorTerms = []awsv1.SubnetSelectorTerm{{ID: "subnet-0a"}, {ID: "subnet-0b"}, {ID: "subnet-0c"}}
	class.Spec.Tags = map[string]string{"owner": "platform"}
	w.classes = append(w.classes, class)
}

func (w *world) addPool(name, class string, requirements ...karpv1.NodeSelectorRequirementWithMinValues) *karpv1.NodePool {
	sizes := pick(w, []string{"2", "4"}, []string{"4"}, []string{"4"}, []string{"4", "8"}, []string{"2", "4", "8"})
	pool := NodePool(name, class, append(requirements, In(awsv1.LabelInstanceCPU, sizes...))...)
	pool.Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration(pick(w, "720h", "Never"))
	pool.Spec.Disruption = karpv1.Disruption{ConsolidationPolicy: w.policy(), Budgets: w.disruptionBudgets(),
		ConsolidateAfter: karpv1.MustParseNillableDuration(pick(w, "0s", "0s", "0s", "0s", "0s", "0s", "Never"))}
	w.pools = append(w.pools, pool)
	return pool
}

func (w *world) policy() karpv1.ConsolidationPolicy {
	const usual = karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized
	return pick(w, usual, usual, usual, karpv1.ConsolidationPolicyWhenEmpty, karpv1.ConsolidationPolicyBalanced)
}

// disruptionBudgets has no window that opens or closes during a run, as the records would then depend on the hour.
func (w *world) disruptionBudgets() []karpv1.Budget {
	budgets := []karpv1.Budget{{Nodes: pick(w, "100%", "100%", "50%", "3")}}
	switch w.IntN(12) {
	case 0:
		return append(budgets, karpv1.Budget{Nodes: "0", Reasons: []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted}})
	case 1:
		return append(budgets, karpv1.Budget{Nodes: "0", Reasons: []karpv1.DisruptionReason{karpv1.DisruptionReasonUnderutilized}})
	case 2:
		return append(budgets, karpv1.Budget{Nodes: "2", Schedule: new("0 * * * *"), Duration: &metav1.Duration{Duration: 2 * time.Hour}})
	}
	return budgets
}

func (w *world) addGeneralPool() {
	pool := w.addPool("general", "main", In(corev1.LabelArchStable, "amd64"),
		In(awsv1.LabelInstanceCategory, pick(w, []string{"m"}, []string{"c", "m"}, []string{"c", "m", "r"})...),
		In(karpv1.CapacityTypeLabelKey, pick(w, []string{onDemand}, []string{onDemand}, []string{onDemand, spot})...))
	if w.chance(40) {
		limitCPU(pool, pick(w, "40", "48", "64"))
	}
}

func (w *world) addSpotPool() {
	pool := w.addPool("spot", "main", In(corev1.LabelArchStable, "amd64"), In(karpv1.CapacityTypeLabelKey, spot))
	pool.Spec.Weight = new(int32(50))
	limitCPU(pool, pick(w, "12", "16", "24"))
}

func (w *world) addDataPool() {
	w.addClass("data")
	pool := w.addPool("data", "data", In(corev1.LabelArchStable, "amd64"), In(awsv1.LabelInstanceCategory, "r"))
	setAside(pool)
	if w.chance(40) {
		limitCPU(pool, pick(w, "24", "32"))
	}
}

func (w *world) addArmPool() {
	pool := w.addPool("arm", "main", In(corev1.LabelArchStable, "arm64"))
	pool.Spec.Weight = new(int32(10))
	setAside(pool)
}

func (w *world) addStaticPool() {
	pool := NodePool("static", "main", In(corev1.LabelInstanceTypeStable, "m6i.xlarge"))
	pool.Spec.Replicas, pool.Spec.Disruption.Budgets = new(int64(w.between(2, 4))), w.disruptionBudgets()
	if w.chance(50) {
		setAside(pool)
	}
	w.pools = append(w.pools, pool)
}

func limitCPU(pool *karpv1.NodePool, cpus string) {
	pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse(cpus)}
}

func setAside(pool *karpv1.NodePool) {
	pool.Spec.Template.Labels = map[string]string{teamKey: pool.Name}
	pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: teamKey, Value: pool.Name, Effect: corev1.TaintEffectNoSchedule}}
}

func requesting(cpu, memory string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	}
}

func (w *world) addDaemonSet(name, cpu, memory string) *appsv1.DaemonSet {
	from := Pods(name, 0, requesting(cpu, memory))
	from.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	set := &appsv1.DaemonSet{ObjectMeta: from.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: from.Spec.Selector, Template: from.Spec.Template}}
	w.daemonSets = append(w.daemonSets, set)
	return set
}

func (w *world) addWorkload(name string) {
	options := append(w.placement(), requesting(pick(w, "250m", "500m", "500m", "750m", "1", "1500m"), pick(w, "256Mi", "1Gi", "2Gi", "3Gi")))
	workload := Pods(name, w.between(1, 6), options...)
	template := &workload.Spec.Template
	switch w.IntN(12) {
	case 0:
		SpreadBy(ZoneLabel)(template)
	case 1:
		SpreadOver(3, ZoneLabel)(template)
	case 2:
		SpreadBy(ZoneLabel)(template)
		template.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable = corev1.ScheduleAnyway
	case 3, 4:
		OnePerNode()(template)
	case 5:
		Selecting(ZoneLabel, pick(w, zones...))(template)
	case 6, 7:
		w.addStatefulSet(workload)
		return
	}
	switch w.IntN(20) {
	case 0:
		workload.Spec.Replicas, template.Annotations = new(int32(1)), map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
	case 1:
		workload.Spec.Replicas = new(w.between(1, 2))
		w.protect(workload.Name, intstr.FromInt32(0))
	case 2, 3, 4, 5, 6:
		w.protect(workload.Name, pick(w, intstr.FromInt32(1), intstr.FromString("50%")))
	}
	w.deployments = append(w.deployments, workload)
}

// placement sends a workload to a pool that is set aside, lets it go there, or keeps it off spot. Most go anywhere.
func (w *world) placement() []PodOption {
	aside := lo.Filter(w.pools, func(pool *karpv1.NodePool, _ int) bool { return len(pool.Spec.Template.Spec.Taints) > 0 })
	switch draw := w.IntN(100); {
	case draw < 30 && len(aside) > 0:
		return []PodOption{Tolerating(teamKey), Selecting(teamKey, pick(w, aside...).Name)}
	case draw < 38 && len(aside) > 0:
		return []PodOption{Tolerating(teamKey)}
	case draw >= 85:
		return []PodOption{Selecting(karpv1.CapacityTypeLabelKey, onDemand)}
	}
	return nil
}

func (w *world) protect(name string, maxUnavailable intstr.IntOrString) {
	w.budgets = append(w.budgets, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name},
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}, MaxUnavailable: &maxUnavailable}})
}

// addStatefulSet binds each pod's zonal volume beforehand, since the sandbox has no CSI driver.
func (w *world) addStatefulSet(from *appsv1.Deployment) {
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")}
	claim := corev1.PersistentVolumeClaimSpec{StorageClassName: new("gp3"), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{Requests: size}}
	set := &appsv1.StatefulSet{ObjectMeta: from.ObjectMeta, Spec: appsv1.StatefulSetSpec{
		Replicas: new(w.between(1, 3)), Selector: from.Spec.Selector, Template: from.Spec.Template,
		PodManagementPolicy:  pick(w, appsv1.ParallelPodManagement, appsv1.OrderedReadyPodManagement),
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: claim}},
	}}
	if len(w.storage) == 0 {
		w.storage = []client.Object{
			&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: storageDriver}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)}},
			&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "gp3"}, Provisioner: storageDriver, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)},
		}
	}
	first := w.IntN(len(zones))
	for i := range int(*set.Spec.Replicas) {
		claim.VolumeName = fmt.Sprintf("data-%s-%d", set.Name, i)
		inZone := corev1.NodeSelectorRequirement{Key: ZoneLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{zones[(first+i)%len(zones)]}}
		w.storage = append(w.storage, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.VolumeName}, Spec: corev1.PersistentVolumeSpec{
			StorageClassName: "gp3", AccessModes: claim.AccessModes, Capacity: size,
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: storageDriver, VolumeHandle: claim.VolumeName}},
			NodeAffinity:           &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}}}},
		}}, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: claim.VolumeName}, Spec: claim})
	}
	if w.chance(50) {
		w.protect(set.Name, intstr.FromInt32(1))
	}
	w.statefulSets = append(w.statefulSets, set)
}

func asObjects[T client.Object](typed []T) []client.Object {
	return lo.Map(typed, func(object T, _ int) client.Object { return object })
}

// infrastructure and then workloads is the order in which a careful team applies them.
func (w *world) infrastructure() []client.Object {
	return slices.Concat(asObjects(w.budgets), asObjects(w.classes), asObjects(w.pools), asObjects(w.daemonSets))
}

func (w *world) workloads() []client.Object {
	return slices.Concat(asObjects(w.deployments), asObjects(w.statefulSets))
}
