package pod_test

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/awslabs/operatorpkg/status"
	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/go-logr/logr"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/scheduling/zoneids"
	zonemap "github.com/plumbline/plumbline/internal/zones"
)

const (
	zoneKey, zoneIDKey         = corev1.LabelTopologyZone, "topology.k8s.aws/zone-id"
	typeKey, archKey           = corev1.LabelInstanceTypeStable, corev1.LabelArchStable
	zoneA, zoneB, zoneC, zoneD = "us-east-1a", "us-east-1b", "us-east-1c", "us-east-1d"
)

var (
	now     = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	subnets = map[string]awsv1.Subnet{
		"subnet-0a": {ID: "subnet-0a", Zone: zoneA, ZoneID: "use1-az1"},
		"subnet-0b": {ID: "subnet-0b", Zone: zoneB, ZoneID: "use1-az2"},
		"subnet-0c": {ID: "subnet-0c", Zone: zoneC, ZoneID: "use1-az6"},
		"subnet-0d": {ID: "subnet-0d", Zone: zoneD, ZoneID: "use1-az4"},
	}
	wholeCatalog = instancetypes.Embedded()
)

// A world is a cluster with one pending pod, and the AWS behind it.
type world struct {
	cloudprovider.CloudProvider
	catalog *instancetypes.Provider
	pod     *corev1.Pod
	class   *awsv1.EC2NodeClass
	pools   []*karpv1.NodePool
	others  []client.Object
	// obstacle makes offerings unavailable.
	obstacle func(instanceType, zone, capacityType string) *podcause.Obstacle
	verdict  podcause.Observed
	// overlay is the capacity that a NodeOverlay adds to every type.
	overlay corev1.ResourceList
	// zoneIDTopology is the controller's gate.
	zoneIDTopology bool
	recording      *podcause.Recording
	// vmOverhead, if it is not 0, is the controller's setting.
	vmOverhead float64
	combine    bool

	types []*cloudprovider.InstanceType
}

// newWorld has subnets in a, b and c, one pool that allows everything, and a small pod.
func newWorld() *world {
	w := &world{catalog: wholeCatalog, class: &awsv1.EC2NodeClass{ObjectMeta: named("main")}, pod: newPod("app")}
	w.class.Spec.AMISelectorTerms = []awsv1.AMISelectorTerm{{Alias: "al2023@latest"}}
	w.selectSubnets("subnet-0a", "subnet-0b", "subnet-0c")
	w.selectAMIs("amd64", "arm64")
	w.addPool("default")
	return w
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name, UID: types.UID(name)} }

func newPod(name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{NodeSelector: map[string]string{},
		Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: quantities("cpu", "100m")}}}}}
	pod.Namespace, pod.Labels = "default", map[string]string{"app": "app"}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
	return pod
}

func quantities(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for pair := range slices.Chunk(pairs, 2) {
		list[corev1.ResourceName(pair[0])] = resource.MustParse(pair[1])
	}
	return list
}

func isIn(key string, values ...string) karpv1.NodeSelectorRequirementWithMinValues {
	return karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

func (w *world) selectSubnets(ids ...string) {
	w.class.Spec.SubnetSelectorTerms = lo.Map(ids, func(id string, _ int) awsv1.SubnetSelectorTerm { return awsv1.SubnetSelectorTerm{ID: id} })
}

func (w *world) selectAMIs(architectures ...string) {
	w.class.Status.AMIs = lo.Map(architectures, func(architecture string, _ int) awsv1.AMI {
		return awsv1.AMI{ID: "ami-" + architecture, Requirements: []corev1.NodeSelectorRequirement{{Key: archKey, Operator: "In", Values: []string{architecture}}}}
	})
}

func (w *world) addPool(name string, requirements ...karpv1.NodeSelectorRequirementWithMinValues) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: named(name)}
	pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: w.class.Name}
	pool.Spec.Template.Spec.Requirements = requirements
	markReady(pool)
	w.pools = append(w.pools, pool)
	return pool
}

func markReady(pool *karpv1.NodePool) {
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeValidationSucceeded)
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
}

func taint(pool *karpv1.NodePool, key string) {
	pool.Spec.Template.Spec.Taints = append(pool.Spec.Template.Spec.Taints, corev1.Taint{Key: key, Value: "true", Effect: corev1.TaintEffectNoSchedule})
}

// require adds to the first pool, and returns the field.
func (w *world) require(r karpv1.NodeSelectorRequirementWithMinValues) string {
	spec := &w.pools[0].Spec.Template.Spec
	spec.Requirements = append(spec.Requirements, r)
	return fmt.Sprintf("spec.template.spec.requirements[%d]", len(spec.Requirements)-1)
}

func (w *world) tolerate(key string) {
	w.pod.Spec.Tolerations = append(w.pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
}

func (w *world) request(name, quantity string) {
	w.pod.Spec.Containers[0].Resources.Requests[corev1.ResourceName(name)] = resource.MustParse(quantity)
}

func (w *world) affinity() *corev1.Affinity {
	w.pod.Spec.Affinity = lo.CoalesceOrEmpty(w.pod.Spec.Affinity, &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{}})
	return w.pod.Spec.Affinity
}

// anyOf gives the pod one affinity term for each expression.
func (w *world) anyOf(expressions ...corev1.NodeSelectorRequirement) {
	w.affinity().NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
		NodeSelectorTerms: lo.Map(expressions, func(e corev1.NodeSelectorRequirement, _ int) corev1.NodeSelectorTerm {
			return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{e}}
		})}
}

func (w *world) spread(key string) {
	w.pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: key, MaxSkew: 1,
		WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: w.pod.Labels}}}
}

func apartFrom(app string) *corev1.PodAntiAffinity {
	return &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
		{TopologyKey: zoneKey, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}}}
}

func (w *world) addVolume(name, zone string) {
	volume := &corev1.PersistentVolume{ObjectMeta: named("pv-" + name)}
	volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "topology.ebs.csi.aws.com/zone", Operator: "In", Values: []string{zone}}}}}}}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: named(name), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: volume.Name}}
	bind(claim)
	w.others = append(w.others, volume, claim)
	w.pod.Spec.Volumes = append(w.pod.Spec.Volumes, corev1.Volume{Name: name,
		VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}})
}

func bind(claim *corev1.PersistentVolumeClaim) {
	claim.Namespace, claim.Annotations = "default", map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
}

func (w *world) addDaemonSet(name string, requests ...string) *corev1.PodSpec {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name}}
	set.Spec.Template.Spec = corev1.PodSpec{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: quantities(requests...)}}}}
	w.others = append(w.others, set)
	return &set.Spec.Template.Spec
}

// addFullNode adds a node of the first pool with no room, and returns the pod on it.
func (w *world) addFullNode(zone, cpu string) *corev1.Pod {
	name := fmt.Sprintf("node-%d", len(w.others))
	node := &corev1.Node{ObjectMeta: named(name), Spec: corev1.NodeSpec{ProviderID: name}, Status: corev1.NodeStatus{Capacity: quantities("cpu", cpu)}}
	node.Labels = lo.Assign(w.pools[0].Spec.Template.Labels, map[string]string{karpv1.NodePoolLabelKey: w.pools[0].Name, typeKey: "m5.large",
		zoneKey: zone, zoneIDKey: subnets["subnet-0"+zone[len(zone)-1:]].ZoneID})
	pod := newPod("on-" + name)
	pod.Spec.NodeName = name
	w.others = append(w.others, node, pod)
	return pod
}

func (w *world) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&awsv1.EC2NodeClass{}}
}

func (w *world) GetInstanceTypes(ctx context.Context, _ *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	if w.types != nil {
		return slices.Clone(w.types), nil
	}
	all, err := w.catalog.InstanceTypes(ctx, w.class)
	for _, it := range lo.Ternary(w.obstacle != nil, all, nil) {
		it.Offerings = lo.Map(it.Offerings, func(o *cloudprovider.Offering, _ int) *cloudprovider.Offering {
			return &cloudprovider.Offering{Requirements: o.Requirements, Price: o.Price, Available: o.Available && w.obstacle(it.Name, o.Zone(), o.CapacityType()) == nil}
		})
	}
	for _, it := range lo.Ternary(w.overlay != nil, all, nil) {
		it.Capacity = lo.Assign(it.Capacity, w.overlay)
	}
	w.types = all
	return slices.Clone(all), err
}

func (w *world) objects() []client.Object {
	return slices.Concat([]client.Object{w.pod, w.class}, w.others, lo.Map(w.pools, func(p *karpv1.NodePool, _ int) client.Object { return p }))
}

// cluster resolves the class's subnets, as its controller would, and loads everything.
func (w *world) cluster(t testing.TB) (context.Context, client.Client, podcause.Cluster) {
	ctx := log.IntoContext(instancetypes.WithDefaults(t.Context()), logr.Discard())
	if w.vmOverhead > 0 {
		awsoptions.FromContext(ctx).VMMemoryOverheadPercent = w.vmOverhead
	}
	w.types = nil
	w.class.Status.Subnets = lo.FilterMap(w.class.Spec.SubnetSelectorTerms, func(term awsv1.SubnetSelectorTerm, _ int) (awsv1.Subnet, bool) {
		return subnets[term.ID], subnets[term.ID].ID != ""
	})
	stock := snapshot.Of(w.objects()...)
	return ctx, stock, podcause.Cluster{
		Client: stock, State: lo.Must(stock.State(ctx)), InstanceTypes: w.GetInstanceTypes, Clock: clocktesting.NewFakeClock(now), ZoneIDTopology: w.zoneIDTopology,
		Recording: w.recording, CombineFixes: w.combine,
		LimitRanges: func(ctx context.Context, namespace string) []corev1.LimitRange {
			var list corev1.LimitRangeList
			lo.Must0(stock.List(ctx, &list, client.InNamespace(namespace)))
			return list.Items
		},
		Obstacle: func(_ context.Context, _ *awsv1.EC2NodeClass, it *cloudprovider.InstanceType, o *cloudprovider.Offering) podcause.Obstacle {
			if w.obstacle != nil && w.obstacle(it.Name, o.Zone(), o.CapacityType()) != nil {
				return *w.obstacle(it.Name, o.Zone(), o.CapacityType())
			}
			return podcause.Obstacle{Kind: podcause.ObstacleIncompatible}
		},
	}
}

func (w *world) explain(t testing.TB) podcause.Explanation {
	ctx, _, cluster := w.cluster(t)
	return lo.Must(lo.Must(podcause.New(ctx, cluster)).Explain(ctx, w.pod, w.verdict))
}

// schedulable is the judge: upstream's whole provisioner, on the whole cluster, with none of the engine's code.
// With a spread, the scheduler chooses at random among equal domains, so a "no" is wrong about once in a hundred.
func (w *world) schedulable(t testing.TB) bool { return w.schedulableWithin(t, 40) }

// everSchedulable is for a "no" that would fail a test. It is slow to give one.
func (w *world) everSchedulable(t testing.TB) bool { return w.schedulableWithin(t, 600) }

func (w *world) schedulableWithin(t testing.TB, tries int) bool {
	ctx, kube, cluster := w.cluster(t)
	if w.zoneIDTopology {
		ctx, kube = injection.WithControllerName(ctx, "provisioner"), zoneids.NewClient(kube, zonemap.NewAccount().Map)
	}
	provisioner := provisioning.NewProvisioner(kube, snapshot.NoEvents{}, w, cluster.State, cluster.Clock, nil, nil)
	for range lo.Ternary(len(w.pod.Spec.TopologySpreadConstraints) > 0, tries, 1) {
		var listed corev1.PodList
		lo.Must0(kube.List(ctx, &listed))
		pods := lo.Filter(lo.ToSlicePtr(listed.Items), func(pod *corev1.Pod, _ int) bool { return pod.UID == w.pod.UID })
		s, err := provisioner.NewScheduler(ctx, pods, cluster.State.DeepCopyNodes().Active(), nil)
		if err != nil || provisioner.Validate(ctx, pods[0]) != nil {
			return false
		}
		results := lo.Must(s.Solve(ctx, pods))
		if len(results.PodErrors) == 0 && lo.EveryBy(results.NewNodeClaims, w.boots) {
			return true
		}
	}
	return false
}

func (w *world) boots(claim *scheduler.NodeClaim) bool {
	return len(amifamily.MapToInstanceTypes(claim.InstanceTypeOptions, w.class.Status.AMIs)) > 0
}

// patched returns a copy of the world with a fix's patches applied.
func (w *world) patched(fix diagnose.Fix) *world {
	after := *w
	after.pod, after.class = w.pod.DeepCopy(), w.class.DeepCopy()
	after.pools = lo.Map(w.pools, func(p *karpv1.NodePool, _ int) *karpv1.NodePool { return p.DeepCopy() })
	after.others = lo.Map(w.others, func(o client.Object, _ int) client.Object { return o.DeepCopyObject().(client.Object) })
	for _, created := range fix.Creates {
		if created.Kind == "NodeOverlay" {
			var overlay karpv1alpha1.NodeOverlay
			lo.Must0(json.Unmarshal(created.Manifest, &overlay))
			after.overlay = overlay.Spec.Capacity
			continue
		}
		pool := &karpv1.NodePool{}
		lo.Must0(json.Unmarshal(created.Manifest, pool))
		markReady(pool)
		after.pools = append(after.pools, pool)
	}
	after.vmOverhead, _ = strconv.ParseFloat(fix.Settings["VM_MEMORY_OVERHEAD_PERCENT"], 64)
	for _, patch := range fix.Patches {
		target, found := lo.Find(after.objects(), func(o client.Object) bool {
			return reflect.TypeOf(o).Elem().Name() == patch.Kind && o.GetName() == patch.Name
		})
		lo.Must0(found, "no object for the patch")
		merged := lo.Must(jsonpatch.MergePatch(lo.Must(json.Marshal(target)), patch.Merge))
		reflect.ValueOf(target).Elem().SetZero()
		lo.Must0(json.Unmarshal(merged, target))
	}
	return &after
}
