// Package fleettest builds the objects of a running fleet, for tests and benchmarks of what explains nodes.
package fleettest

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// Zones are those of the class's subnets.
var Zones = []string{"us-east-1a", "us-east-1b", "us-east-1c"}

// Catalog is the embedded one, decoded once.
var Catalog = sync.OnceValue(instancetypes.Embedded)

// Fleet has the class "main", and whatever a test adds. Its objects may be changed until they are read.
type Fleet struct {
	// Prices are the controller's, or nil.
	Prices  *prices.List
	Class   *awsv1.EC2NodeClass
	Objects []client.Object
	types   map[string]*cloudprovider.InstanceType
}

// Machine is a node that has been up for a day.
type Machine struct {
	Claim *karpv1.NodeClaim
	Node  *corev1.Node
}

// New returns a fleet with no pool.
func New(catalog *instancetypes.Provider) *Fleet {
	class := &awsv1.EC2NodeClass{ObjectMeta: metav1.ObjectMeta{Name: "main"}}
	class.Spec.AMISelectorTerms, class.Spec.Role = []awsv1.AMISelectorTerm{{Alias: "al2023@latest"}}, "nodes"
	class.Status.Subnets = lo.Map(Zones, func(zone string, i int) awsv1.Subnet {
		return awsv1.Subnet{ID: fmt.Sprint("subnet-", i), Zone: zone, ZoneID: []string{"use1-az1", "use1-az2", "use1-az4"}[i]}
	})
	class.Status.AMIs, class.Status.SecurityGroups = []awsv1.AMI{{ID: "ami-old"}}, []awsv1.SecurityGroup{{ID: "sg-1"}}
	f := &Fleet{Class: class, Objects: []client.Object{class}}
	f.EditClass(func(*awsv1.EC2NodeClassSpec) {})
	all := lo.Must(catalog.InstanceTypes(instancetypes.WithDefaults(context.Background()), class))
	f.types = lo.KeyBy(all, func(t *cloudprovider.InstanceType) string { return t.Name })
	return f
}

// Reader serves the objects as an API server would. It has no events.
func (f *Fleet) Reader() client.Reader { return snapshot.Of(f.Objects...) }

// EditClass changes the class, and hashes it as Karpenter would.
func (f *Fleet) EditClass(edit func(*awsv1.EC2NodeClassSpec)) {
	edit(&f.Class.Spec)
	f.Class.Annotations = map[string]string{
		awsv1.AnnotationEC2NodeClassHash: f.Class.Hash(new("ca")), awsv1.AnnotationEC2NodeClassHashVersion: awsv1.EC2NodeClassHashVersion,
	}
}

// In is a pool's requirement.
func In(key string, values ...string) karpv1.NodeSelectorRequirementWithMinValues {
	return karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

// Pool adds a Ready pool of on-demand c5, m5, r5 and c6g types that consolidates at once, with no budget in the way.
func (f *Fleet) Pool(name string) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Annotations: map[string]string{}}}
	pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: "main"}
	pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
		In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeOnDemand), In(awsv1.LabelInstanceFamily, "c5", "m5", "r5", "c6g"),
	}
	pool.Spec.Disruption = karpv1.Disruption{
		ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, ConsolidateAfter: karpv1.MustParseNillableDuration("0s"), Budgets: []karpv1.Budget{{Nodes: "100%"}},
	}
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeValidationSucceeded)
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
	f.Objects = append(f.Objects, pool)
	return pool
}

// Node adds an on-demand node and its claim, which share one map of labels. It hashes the pool as it is now.
func (f *Fleet) Node(pool *karpv1.NodePool, name, instanceType, zone string) Machine {
	source := scheduling.NewNodeClaimTemplate(templatetest.Rehash(pool).DeepCopy())
	source.IsStaticNodeClaim = true
	claim, machine, born := source.ToNodeClaim(), f.types[instanceType], metav1.NewTime(time.Now().Add(-24*time.Hour))
	claim.Name, claim.UID, claim.CreationTimestamp = name+"-claim", types.UID(name+"-claim"), born
	for key, requirement := range machine.Requirements {
		if requirement.Len() == 1 {
			claim.Labels[key] = requirement.Values()[0]
		}
	}
	subnet, _ := lo.Find(f.Class.Status.Subnets, func(s awsv1.Subnet) bool { return s.Zone == zone })
	maps.Copy(claim.Labels, map[string]string{
		corev1.LabelTopologyZone: zone, awsv1.LabelTopologyZoneID: subnet.ZoneID, corev1.LabelHostname: name, karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand,
		karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true",
	})
	maps.Copy(claim.Annotations, f.Class.Annotations)
	claim.Status = karpv1.NodeClaimStatus{NodeName: name, ProviderID: "aws:///" + zone + "/i-" + name, ImageID: "ami-old", Capacity: machine.Capacity, Allocatable: machine.Allocatable()}
	for _, condition := range []string{karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized, karpv1.ConditionTypeConsolidatable, status.ConditionReady} {
		claim.Status.Conditions = append(claim.Status.Conditions, status.Condition{Type: condition, Reason: condition, Status: metav1.ConditionTrue, LastTransitionTime: born})
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: claim.Labels, Annotations: map[string]string{}},
		Spec:       corev1.NodeSpec{ProviderID: claim.Status.ProviderID, Taints: claim.Spec.Taints},
		Status:     corev1.NodeStatus{Capacity: machine.Capacity, Allocatable: machine.Allocatable(), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	f.Objects = append(f.Objects, claim, node)
	return Machine{claim, node}
}

// Drift marks the claim as Karpenter would.
func (m Machine) Drift(reason cloudprovider.DriftReason) {
	m.Claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDrifted, string(reason), string(reason))
}

// Pod adds a running pod of the namespace "shop", labelled app=name.
func (f *Fleet) Pod(on Machine, name string, requests ...string) *corev1.Pod {
	pod := templatetest.Pod(requests...)
	pod.ObjectMeta = metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), Labels: map[string]string{"app": name}, Annotations: map[string]string{}}
	pod.Spec.NodeName = on.Node.Name
	f.Objects = append(f.Objects, pod)
	return pod
}

// Budget adds a PodDisruptionBudget for an app.
func (f *Fleet) Budget(name, app string, allowed int32) {
	f.Objects = append(f.Objects, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
		Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
	})
}

// Apart keeps a pod away from others of an app, by a topology key.
func Apart(app, key string) *corev1.Affinity {
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
		{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
	}}}
}

// Spread is a hard spread of an app over a topology key.
func Spread(app, key string) []corev1.TopologySpreadConstraint {
	return []corev1.TopologySpreadConstraint{
		{TopologyKey: key, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
	}
}

// Large has twelve tainted pools, and 30 pods of 30 workloads on each node. Most nodes are nearly full, every tenth is
// half empty, and every seventh is too large. A tenth of the workloads spread over zones, and one in thirty keeps apart.
func Large(nodes int) *Fleet {
	const pools, podsPerNode, replicas = 12, 30, 20
	f := New(Catalog())
	for p := range pools {
		pool := f.Pool(fmt.Sprint("team-", p))
		pool.Spec.Template.Spec.Requirements[1] = In(awsv1.LabelInstanceCategory, "c", "m", "r")
		pool.Spec.Template.Spec.Taints = templatetest.Taints(pool.Name + ":NoSchedule")
		for n := 0; n*pools+p < nodes; n++ {
			machine := f.Node(pool, fmt.Sprintf("node-%d-%d", p, n), lo.Ternary(n%7 == 6, "m5.4xlarge", "m6a.2xlarge"), Zones[n%len(Zones)])
			for i := range podsPerNode {
				app := fmt.Sprintf("app-%d-%d-%d", p, n/replicas, i)
				pod := f.Pod(machine, fmt.Sprint(app, "-", n), fmt.Sprintf("cpu=%dm", lo.Ternary(n%10 == 9, 100, 230)+i), "memory=800Mi")
				pod.Labels["app"], pod.Spec.Tolerations = app, []corev1.Toleration{{Key: pool.Name, Operator: corev1.TolerationOpExists}}
				pod.Spec.Containers[0].Name, pod.Spec.Containers[0].Image = "pause", "registry.k8s.io/pause:3.10"
				pod.Spec.TopologySpreadConstraints = lo.Ternary(i%10 == 0, Spread(app, corev1.LabelTopologyZone), nil)
				pod.Spec.Affinity = lo.Ternary(i == 1, Apart(app, corev1.LabelHostname), nil)
				if i == 2 && n%replicas == 0 {
					f.Budget(app, app, int32(n/replicas%2))
				}
			}
		}
	}
	return f
}
