package plan_test

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awsprovider "github.com/aws/karpenter-provider-aws/pkg/cloudprovider"
	"github.com/aws/karpenter-provider-aws/pkg/controllers/nodeclass"
	classhash "github.com/aws/karpenter-provider-aws/pkg/controllers/nodeclass/hash"
	_ "github.com/aws/karpenter-provider-aws/pkg/operator" // It registers the well-known labels.
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/capacityreservation"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/placementgroup"
	"github.com/aws/karpenter-provider-aws/pkg/providers/securitygroup"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	"github.com/go-logr/logr"
	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"
	poolhash "sigs.k8s.io/karpenter/pkg/controllers/nodepool/hash"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/internal/upstream/line"
	oursubnet "github.com/plumbline/plumbline/pkg/providers/subnet"
)

var (
	ctx      = log.IntoContext(instancetypes.WithDefaults(context.Background()), logr.Discard())
	planTime = time.Date(2026, time.March, 4, 12, 0, 0, 0, time.UTC)
	caBundle = new("only the controller knows this")
	fewTypes = sync.OnceValue(func() *instancetypes.Provider {
		return instancetypes.New(lo.Filter(catalog.InstanceTypes(), func(info ec2types.InstanceTypeInfo, _ int) bool {
			return slices.Contains([]ec2types.InstanceType{"m5.large", "c5.xlarge", "m6g.large", "g5.xlarge"}, info.InstanceType)
		}), nil)
	})
)

type object = map[string]any

func parse(document string) (parsed object) {
	lo.Must0(yaml.Unmarshal([]byte(strings.ReplaceAll(document, "\t", " ")), &parsed))
	return parsed
}

// A world is a cluster on which upstream's own reconcilers run, with the real providers over the account.
// It shares no code with the plan's oracle.
type world struct {
	// controller is what a plan is told. plumbline is whether plumbline/zone-ids is honoured.
	controller running.Controller
	plumbline  bool
	// specs are as the API server holds them, and typed has the rest.
	specs    map[diagnose.Object]any
	typed    map[diagnose.Object]client.Object
	claims   []*karpv1.NodeClaim
	machines map[string]*instance.Instance
	others   []client.Object
	// failing is set if the drift controller has met an error, and so left a claim as it was.
	failing bool
	// unpriced is set if a plan is to know no price.
	unpriced bool
}

func newWorld(plumbline bool, manifests ...object) *world {
	w := &world{controller: running.Controller{}.As(plumbline), plumbline: plumbline,
		specs: map[diagnose.Object]any{}, typed: map[diagnose.Object]client.Object{}, machines: map[string]*instance.Instance{}}
	w.apply(manifests...)
	return w
}

// apply stores each manifest whole, as kubectl apply does for its own objects, and runs the reconcilers.
func (w *world) apply(manifests ...object) {
	for _, manifest := range manifests {
		written := unstructured.Unstructured{Object: defaulted(manifest)}
		key := diagnose.Object{Kind: written.GetKind(), Name: written.GetName()}
		stored := lo.Ternary[client.Object](key.Kind == diagnose.KindPool, &karpv1.NodePool{}, &awsv1.EC2NodeClass{})
		lo.Must0(json.Unmarshal(lo.Must(json.Marshal(written.Object)), stored))
		stored.SetAnnotations(lo.Assign(stored.GetAnnotations(), map[string]string{corev1.LastAppliedConfigAnnotation: string(lo.Must(json.Marshal(manifest)))}))
		stored.SetGeneration(1)
		if old := w.typed[key]; old != nil {
			stored.SetGeneration(old.GetGeneration() + lo.Ternary[int64](reflect.DeepEqual(w.specs[key], written.Object["spec"]), 0, 1))
			reflect.ValueOf(stored).Elem().FieldByName("Status").Set(reflect.ValueOf(old).Elem().FieldByName("Status"))
		}
		w.specs[key], w.typed[key] = written.Object["spec"], stored
	}
	w.reconcile()
}

func defaulted(manifest object) object {
	manifest = runtime.DeepCopyJSON(manifest)
	admission.SchemaOf(line.Built, manifest["kind"].(string)).PruneAndDefault(manifest)
	return manifest
}

func (w *world) pool(name string) *karpv1.NodePool {
	return w.typed[diagnose.Object{Kind: diagnose.KindPool, Name: name}].(*karpv1.NodePool)
}

func (w *world) class(name string) *awsv1.EC2NodeClass {
	return w.typed[diagnose.Object{Kind: diagnose.KindClass, Name: name}].(*awsv1.EC2NodeClass)
}

func fresh() *cache.Cache { return cache.New(cache.NoExpiration, 0) }

func (w *world) provider() *awsprovider.CloudProvider {
	return awsprovider.New(realTypes{}, machines{byID: w.machines}, &templatetest.Recorder{}, w.client(), nil, nil, nil,
		placementgroup.NewProvider(account{}, fresh(), fresh()), nil, caBundle)
}

func (w *world) reconcile() {
	for _, stored := range w.typed {
		switch stored := stored.(type) {
		case *karpv1.NodePool:
			lo.Must(poolhash.NewController(w.client(), w.provider()).Reconcile(ctx, stored))
			stored.StatusConditions().SetTrue(karpv1.ConditionTypeValidationSucceeded)
			stored.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
		case *awsv1.EC2NodeClass:
			w.resolve(stored)
		}
	}
	drift := disruption.NewController(clock.RealClock{}, w.client(), w.provider())
	w.failing = false
	for _, claim := range w.claims {
		_, err := drift.Reconcile(ctx, claim)
		w.failing = w.failing || err != nil
	}
}

func (w *world) resolve(class *awsv1.EC2NodeClass) {
	lo.Must(classhash.NewController(w.client(), caBundle).Reconcile(ctx, class))
	var selected subnet.Provider = subnet.NewDefaultProvider(account{}, fresh(), fresh())
	if w.plumbline {
		selected = oursubnet.WithZoneIDFilter(selected, &templatetest.Recorder{})
	}
	now := clock.RealClock{}
	for _, reconciler := range []reconcile.TypedReconciler[*awsv1.EC2NodeClass]{
		nodeclass.NewSubnetReconciler(now, selected),
		nodeclass.NewSecurityGroupReconciler(now, securitygroup.NewDefaultProvider(account{}, fresh())),
		nodeclass.NewAMIReconciler(now, amifamily.NewDefaultProvider(now, kubernetesVersion{}, parameters{}, account{}, fresh())),
		nodeclass.NewCapacityReservationReconciler(now, capacityreservation.NewProvider(account{}, now, fresh(), fresh())),
	} {
		lo.Must(reconciler.Reconcile(ctx, class))
	}
	for _, condition := range []string{awsv1.ConditionTypeInstanceProfileReady, awsv1.ConditionTypeValidationSucceeded, awsv1.ConditionTypePlacementGroupReady} {
		class.StatusConditions().SetTrue(condition)
	}
}

// launch adds an initialized node named for its pool and its place in the list. It reports false if the class cannot.
func (w *world) launch(poolName, instanceType, subnetID, reservation string) bool {
	pool := w.pool(poolName)
	class, name := w.class(pool.Spec.Template.Spec.NodeClassRef.Name), fmt.Sprint(poolName, "-", len(w.claims))
	place, selected := lo.Find(class.Status.Subnets, func(s awsv1.Subnet) bool { return s.ID == subnetID })
	it, _ := lo.Find(lo.Must(fewTypes().InstanceTypes(ctx, class)), func(it *cloudprovider.InstanceType) bool { return it.Name == instanceType })
	image := lo.FirstOrEmpty(lo.Keys(amifamily.MapToInstanceTypes([]*cloudprovider.InstanceType{it}, class.Status.AMIs)))
	if !selected || image == "" {
		return false
	}
	template := scheduler.NewNodeClaimTemplate(pool.DeepCopy())
	template.IsStaticNodeClaim = true
	claim := template.ToNodeClaim()
	claim.Name, claim.UID, claim.CreationTimestamp = name, types.UID(name), metav1.NewTime(planTime.Add(-2*time.Hour))
	for key, requirement := range it.Requirements {
		if requirement.Len() == 1 && !strings.Contains(key, "capacity-reservation") {
			claim.Labels[key] = requirement.Any()
		}
	}
	maps.Copy(claim.Labels, map[string]string{corev1.LabelTopologyZone: place.Zone, awsv1.LabelTopologyZoneID: place.ZoneID, karpv1.CapacityTypeLabelKey: "on-demand"})
	maps.Copy(claim.Annotations, lo.PickByKeys(class.Annotations, []string{awsv1.AnnotationEC2NodeClassHash, awsv1.AnnotationEC2NodeClassHashVersion}))
	w.machines[name] = &instance.Instance{SubnetID: subnetID, SecurityGroupIDs: lo.Map(class.Status.SecurityGroups, func(g awsv1.SecurityGroup, _ int) string { return g.ID })}
	if reservation != "" {
		claim.Labels[karpv1.CapacityTypeLabelKey], claim.Labels[awsv1.LabelCapacityReservationID] = "reserved", reservation
		claim.Labels[awsv1.LabelCapacityReservationInterruptible] = "false"
		w.machines[name].CapacityReservationDetails = &instance.CapacityReservationDetails{ID: reservation}
	}
	if class.Spec.PlacementGroupSelector != nil {
		claim.Labels[awsv1.LabelPlacementGroupID] = "pg-1"
	}
	claim.Status = karpv1.NodeClaimStatus{NodeName: name, ProviderID: "aws:///" + place.Zone + "/" + name, ImageID: image, Capacity: it.Capacity, Allocatable: it.Allocatable()}
	for _, condition := range []string{karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized} {
		claim.StatusConditions().SetTrue(condition)
	}
	for i := range claim.Status.Conditions {
		claim.Status.Conditions[i].LastTransitionTime = claim.CreationTimestamp
	}
	w.claims, w.others = append(w.claims, claim), append(w.others, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: lo.Assign(claim.Labels, map[string]string{karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true", corev1.LabelHostname: name}), Annotations: maps.Clone(claim.Annotations)},
		Spec:       corev1.NodeSpec{ProviderID: claim.Status.ProviderID, Taints: slices.Clone(claim.Spec.Taints)},
		Status:     corev1.NodeStatus{Capacity: it.Capacity, Allocatable: it.Allocatable(), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}})
	return true
}

func (w *world) cluster() plan.Cluster {
	view := snapshot.New(w.client())
	view.Clock = clocktesting.NewFakeClock(planTime)
	return plan.Cluster{Snapshot: view, Controller: w.controller, Recording: func(context.Context) *podcause.Recording { return &podcause.Recording{} },
		Price: func(offering prices.Offering) (float64, prices.Source) {
			if w.unpriced {
				return 0, ""
			}
			return (*prices.List)(nil).Price(offering)
		},
		InstanceTypes: func(ctx context.Context, _ *karpv1.NodePool, class *awsv1.EC2NodeClass) ([]*cloudprovider.InstanceType, error) {
			sold, err := fewTypes().InstanceTypes(ctx, class)
			return lo.Map(sold, func(it *cloudprovider.InstanceType, _ int) *cloudprovider.InstanceType {
				return upstream.CopyInstanceType(it)
			}), err
		}}
}

func (w *world) plan(manifests ...object) plan.Plan {
	return lo.Must(plan.Make(ctx, w.cluster(), plan.Change{Manifests: lo.Map(manifests, func(content object, i int) plan.Manifest {
		return plan.Manifest{File: "nodes.yaml", Line: i + 1, Content: content}
	})}))
}

// worldClient drops writes. The reconcilers have made them to the world's own objects.
type worldClient struct {
	*snapshot.Snapshot
	world *world
	// listing is for a plan, which lists several kinds at once.
	listing *sync.Mutex
}

func (w *world) client() worldClient {
	return worldClient{snapshot.Of(slices.Concat(lo.Values(w.typed), lo.Map(w.claims, func(c *karpv1.NodeClaim, _ int) client.Object { return c }), w.others)...), w, &sync.Mutex{}}
}

func (c worldClient) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	c.listing.Lock()
	defer c.listing.Unlock()
	switch list := into.(type) {
	case *karpv1.NodeClaimList:
		return c.Snapshot.List(ctx, into) // The hash controllers select by fields, to rehash claims of another version. None is.
	case *unstructured.UnstructuredList:
		for key, stored := range c.world.typed {
			if content := snapshot.Content(stored); key.Kind+"List" == list.GetKind() {
				content["spec"] = runtime.DeepCopyJSONValue(c.world.specs[key])
				list.Items = append(list.Items, unstructured.Unstructured{Object: content})
			}
		}
		return nil
	}
	return c.Snapshot.List(ctx, into, options...)
}

func (worldClient) Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error {
	return nil
}
func (worldClient) Status() client.SubResourceWriter { return droppedStatus{} }

type droppedStatus struct{ client.SubResourceWriter }

func (droppedStatus) Patch(context.Context, client.Object, client.Patch, ...client.SubResourcePatchOption) error {
	return nil
}

type realTypes struct{ instancetype.Provider }

// List has offerings in every zone, as upstream's does, whichever the class has subnets in.
func (realTypes) List(ctx context.Context, class instancetype.NodeClass) ([]*cloudprovider.InstanceType, error) {
	everywhere := class.(*awsv1.EC2NodeClass).DeepCopy()
	if len(everywhere.Status.Subnets) > 0 {
		everywhere.Status.Subnets = lo.MapToSlice(zoneIDs, func(zone, id string) awsv1.Subnet {
			return awsv1.Subnet{ID: zone, Zone: "us-east-1" + zone, ZoneID: id}
		})
	}
	return fewTypes().InstanceTypes(ctx, everywhere)
}

type machines struct {
	instance.Provider
	byID map[string]*instance.Instance
}

func (m machines) Get(_ context.Context, id string, _ ...instance.Options) (*instance.Instance, error) {
	return m.byID[id], nil
}
