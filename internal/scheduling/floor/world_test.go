package floor_test

import (
	"context"
	"fmt"
	"maps"
	"sync"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/scheduling/floor"
)

const (
	gpu          = corev1.ResourceName("nvidia.com/gpu")
	capacityType = karpv1.CapacityTypeLabelKey
	onDemand     = karpv1.CapacityTypeOnDemand
	spot         = karpv1.CapacityTypeSpot
)

var zones = []string{"us-east-1a", "us-east-1b", "us-east-1c"}

// catalogue is EC2's types in three zones, with spot at about a third of the price.
var catalogue = sync.OnceValue(func() []*cloudprovider.InstanceType {
	class := &awsv1.EC2NodeClass{Spec: awsv1.EC2NodeClassSpec{AMISelectorTerms: []awsv1.AMISelectorTerm{{Alias: "al2023@latest"}}}}
	for i, id := range []string{"use1-az1", "use1-az2", "use1-az4"} {
		class.Status.Subnets = append(class.Status.Subnets, awsv1.Subnet{ID: id, Zone: zones[i], ZoneID: id})
	}
	types := lo.Must(instancetypes.Embedded().Suitable(instancetypes.WithDefaults(context.Background()), class))
	types = lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool { return instancetypes.IsPrice(it.Offerings[0].Price) })
	for i, it := range types {
		it.Offerings = lo.Map(it.Offerings, func(o *cloudprovider.Offering, _ int) *cloudprovider.Offering {
			own := *o
			if o.CapacityType() == spot {
				own.Price *= 0.25 + 0.01*float64((i*7+lo.IndexOf(zones, o.Zone())*5)%23)
			}
			return &own
		})
	}
	return types
})

func size(cpus, gibs float64) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(cpus*1000), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(gibs*(1<<30)), resource.BinarySI),
	}
}

func with(list corev1.ResourceList, name corev1.ResourceName, amount int64) corev1.ResourceList {
	return lo.Assign(list, corev1.ResourceList{name: *resource.NewQuantity(amount, resource.DecimalSI)})
}

// madeUp is an amd64 type with room for 100 pods, on demand in the first zone.
func madeUp(name string, price float64, allocatable corev1.ResourceList) *cloudprovider.InstanceType {
	return &cloudprovider.InstanceType{
		Name: name, Capacity: with(allocatable, corev1.ResourcePods, 100), Overhead: &cloudprovider.InstanceTypeOverhead{},
		Requirements: scheduling.NewLabelRequirements(map[string]string{corev1.LabelInstanceTypeStable: name, corev1.LabelArchStable: "amd64"}),
		Offerings:    cloudprovider.Offerings{offering(onDemand, price)},
	}
}

func offering(boughtAs string, price float64) *cloudprovider.Offering {
	return &cloudprovider.Offering{Price: price, Available: true,
		Requirements: scheduling.NewLabelRequirements(map[string]string{capacityType: boughtAs, corev1.LabelTopologyZone: zones[0]})}
}

func pool(name string, types ...*cloudprovider.InstanceType) floor.Pool {
	return floor.Pool{NodePool: &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}}, Types: types}
}

func require(p floor.Pool, key string, values ...string) {
	spec := &p.Spec.Template.Spec
	spec.Requirements = append(spec.Requirements, karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values})
}

func pod(requests corev1.ResourceList, selector ...string) *corev1.Pod {
	p := &corev1.Pod{Spec: corev1.PodSpec{NodeSelector: map[string]string{},
		Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}}}
	for _, pair := range lo.Chunk(selector, 2) {
		p.Spec.NodeSelector[pair[0]] = pair[1]
	}
	return p
}

// affine gives the pod one term for each expression.
func affine(p *corev1.Pod, alternatives ...corev1.NodeSelectorRequirement) *corev1.Pod {
	required := &corev1.NodeSelector{}
	for _, expression := range alternatives {
		required.NodeSelectorTerms = append(required.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{expression}})
	}
	p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
	return p
}

func expression(key string, operator corev1.NodeSelectorOperator, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: operator, Values: values}
}

func times(n int, p *corev1.Pod) []*corev1.Pod {
	return lo.Times(n, func(int) *corev1.Pod { return p })
}

func daemonSet(name string, p *corev1.Pod) *appsv1.DaemonSet {
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: p.Spec}}}
}

func podOf(set *appsv1.DaemonSet) *corev1.Pod {
	return &corev1.Pod{Spec: set.Spec.Template.Spec, ObjectMeta: metav1.ObjectMeta{
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: set.Name, Controller: new(true)}}}}
}

// launch returns the node that a pool gets for an offering.
func launch(p floor.Pool, it *cloudprovider.InstanceType, o *cloudprovider.Offering, pods ...*corev1.Pod) floor.Node {
	labels := lo.Assign(p.Spec.Template.Labels, map[string]string{karpv1.NodePoolLabelKey: p.Name})
	for _, requirements := range []scheduling.Requirements{it.Requirements, o.Requirements} {
		for key, requirement := range requirements {
			if requirement.Len() == 1 {
				labels[key] = requirement.Any()
			}
		}
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.NodeSpec{Taints: p.Spec.Template.Spec.Taints},
		Status: corev1.NodeStatus{Allocatable: maps.Clone(it.Allocatable())}}
	return floor.Node{Node: node, Pool: p.Name, Hourly: o.Price, Pods: pods}
}

func dedicate(p floor.Pool) {
	p.Spec.Template.Labels = map[string]string{"team": p.Name}
	p.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "team", Value: p.Name, Effect: corev1.TaintEffectNoSchedule}}
}

func tolerating(p *corev1.Pod, team any) *corev1.Pod {
	p.Spec.Tolerations = append(p.Spec.Tolerations, corev1.Toleration{Key: "team", Value: fmt.Sprint(team)})
	return p
}
