package zoneids_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/go-logr/logr"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/zoneids"
	zonemap "github.com/plumbline/plumbline/internal/zones"
	"github.com/plumbline/plumbline/test/environment"
)

const nameKey, idKey = environment.ZoneLabel, environment.ZoneIDLabel

var oneType = instancetypes.New(lo.Filter(catalog.InstanceTypes(), func(info ec2types.InstanceTypeInfo, _ int) bool {
	return info.InstanceType == "m5.xlarge"
}), nil)

// A world is a cluster for upstream's real provisioner. It is also its cloud provider.
type world struct {
	cloudprovider.CloudProvider
	class   *awsv1.EC2NodeClass
	objects []client.Object
	types   []*cloudprovider.InstanceType
}

func newWorld(subnets ...awsv1.Subnet) *world {
	class := environment.NodeClass("main")
	class.Status.Subnets = subnets
	return &world{class: class, objects: []client.Object{class}}
}

func (w *world) GetSupportedNodeClasses() []status.Object { return []status.Object{w.class} }

func (w *world) GetInstanceTypes(ctx context.Context, _ *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	if w.types == nil {
		w.types = lo.Must(oneType.InstanceTypes(ctx, w.class))
	}
	return w.types, nil
}

func (w *world) add(object client.Object) {
	object.SetUID(types.UID(fmt.Sprintf("%03d", len(w.objects))))
	w.objects = append(w.objects, object)
}

func (w *world) addPool(name string, requirements ...karpv1.NodeSelectorRequirementWithMinValues) *karpv1.NodePool {
	pool := environment.NodePool(name, w.class.Name, requirements...)
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeValidationSucceeded)
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
	w.add(pool)
	return pool
}

// addNode adds a node that Karpenter does not manage. It lacks the labels that are empty.
func (w *world) addNode(zone, id string, cpu int64) *corev1.Node {
	name := fmt.Sprint("node-", len(w.objects))
	room := corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(cpu, resource.DecimalSI), corev1.ResourcePods: resource.MustParse("20")}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: lo.OmitByValues(map[string]string{corev1.LabelHostname: name, nameKey: zone, idKey: id}, []string{""})},
		Status:     corev1.NodeStatus{Capacity: room, Allocatable: room},
	}
	w.add(node)
	return node
}

// addPods adds pending pods, each of which needs a new node to itself.
func (w *world) addPods(app string, count int, options ...environment.PodOption) []*corev1.Pod {
	template := environment.Pods(app, 1, append([]environment.PodOption{environment.CPU("3")}, options...)...).Spec.Template
	return lo.Times(count, func(int) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: *template.Spec.DeepCopy()}
		pod.Namespace, pod.Name = environment.Namespace, fmt.Sprint(app, "-", len(w.objects))
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
		w.add(pod)
		return pod
	})
}

func (w *world) addRunning(app string, node *corev1.Node, options ...environment.PodOption) {
	pod := w.addPods(app, 1, append(options, environment.CPU("0"))...)[0]
	pod.Spec.NodeName, pod.Status = node.Name, corev1.PodStatus{Phase: corev1.PodRunning}
}

// aliasing is as the manager's cache is when told not to copy: what it lists is the stored object's own memory.
type aliasing struct{ client.Client }

func (a aliasing) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	return a.Client.List(ctx, list, append(options, client.UnsafeDisableDeepCopy)...)
}

const stock, respelled = false, true

// provisioner fills the cluster state through upstream's own controllers, and returns a function that schedules.
func (w *world) provisioner(t *testing.T, respelling bool) func() scheduler.Results {
	t.Helper()
	ctx := log.IntoContext(instancetypes.WithDefaults(t.Context()), logr.Discard())
	var kube client.Client = snapshot.Of(w.objects...)
	if respelling {
		kube = zoneids.NewClient(kube, zonemap.NewAccount().Map)
	}
	cluster := state.NewCluster(clock.RealClock{}, kube, w)
	for _, object := range w.objects {
		request := reconcile.Request{NamespacedName: client.ObjectKeyFromObject(object)}
		switch object.(type) {
		case *corev1.Node:
			lo.Must(informer.NewNodeController(kube, cluster).Reconcile(ctx, request))
		case *corev1.Pod:
			lo.Must(informer.NewPodController(kube, cluster).Reconcile(ctx, request))
		case *appsv1.DaemonSet:
			lo.Must(informer.NewDaemonSetController(kube, cluster).Reconcile(ctx, request))
		}
	}
	provisioner := provisioning.NewProvisioner(kube, snapshot.NoEvents{}, w, cluster, clock.RealClock{}, nil, nil)
	return func() scheduler.Results {
		return lo.Must(provisioner.Schedule(injection.WithControllerName(ctx, provisioner.Name())))
	}
}

// places says where each pod goes: "app: node", "app: zone|zone" for a new node, or "app: nowhere".
func places(results scheduler.Results) []string {
	var all []string
	note := func(pods []*corev1.Pod, place string) {
		all = append(all, lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Labels["app"] + ": " + place })...)
	}
	for _, claim := range results.NewNodeClaims {
		offerings := claim.InstanceTypeOptions[0].Offerings.Available().Compatible(claim.Requirements)
		zones := lo.Uniq(lo.Map(offerings, func(o *cloudprovider.Offering, _ int) string { return o.Zone() }))
		note(claim.Pods, strings.Join(slices.Sorted(slices.Values(zones)), "|"))
	}
	for _, node := range results.ExistingNodes {
		note(node.Pods, node.Name())
	}
	note(lo.Keys(results.PodErrors), "nowhere")
	slices.Sort(all)
	return all
}
