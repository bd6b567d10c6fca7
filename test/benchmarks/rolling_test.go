package benchmarks_test

// This file writes a fleet that can roll and consolidate, as its controllers would have left it. None of them runs.

import (
	"context"
	"fmt"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/test/environment"
)

const (
	planPools, planNodes = 50, 1000
	// Each node has a pod of each DaemonSet and 28 others. They leave 1.3 of its 16 CPUs free, so that a pool can spare about one node.
	planDaemonSets, planSlots = 2, 28
	// planType is the cheapest that the pools allow for that load.
	planType = "m5a.4xlarge"
)

type rollingFleet struct {
	env   *environment.Environment
	class *awsv1.EC2NodeClass
	size  *cloudprovider.InstanceType
	// metrics are the official controller's, with its prices.
	metrics environment.Metrics
}

func rollingPool(i int) *karpv1.NodePool {
	pool := environment.NodePool(fmt.Sprint("team-", i), "main", environment.In(corev1.LabelArchStable, "amd64"),
		environment.Requirement(awsv1.LabelInstanceGeneration, corev1.NodeSelectorOpGt, "4"))
	pool.Spec.Template.Labels = map[string]string{"team": pool.Name}
	pool.Spec.Disruption = karpv1.Disruption{ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized,
		ConsolidateAfter: karpv1.MustParseNillableDuration("1m"), Budgets: []karpv1.Budget{{Nodes: "10%"}}}
	return pool
}

func createRollingFleet(ctx context.Context, env *environment.Environment) *rollingFleet {
	pools := lo.Times(planPools, rollingPool)
	createReadyPools(ctx, env, pools...)
	f := &rollingFleet{env: env, class: &awsv1.EC2NodeClass{}, metrics: scrapePrices(ctx, env)}
	env.ControlPlane.StopControllers()
	env.Agent.Stop()
	// The plugin is to see a controller that leads.
	lo.Must0(env.Client.Patch(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: environment.ControllerNamespace, Name: environment.LeaseName}},
		client.RawPatch(types.MergePatchType, []byte(`{"spec": {"leaseDurationSeconds": 86400}}`))))

	lo.Must0(env.Client.Get(ctx, client.ObjectKey{Name: "main"}, f.class))
	settings, picture := cluster.Take(instancetypes.WithDefaults(ctx), cluster.Sources{Reader: env.Client, Catalog: func() (*instancetypes.Provider, error) { return instancetypes.Embedded(), nil }})
	f.size = lo.Must(lo.Find(lo.Must(picture.Sold(settings, pools[0], f.class)), func(it *cloudprovider.InstanceType) bool { return it.Name == planType }))

	workqueue.ParallelizeUntil(ctx, 8, planNodes, func(i int) { f.createNode(ctx, pools[i%planPools], i) })
	workqueue.ParallelizeUntil(ctx, 8, planDaemonSets, func(i int) { f.createDaemonSet(ctx, fmt.Sprint("agent-", i)) })
	workqueue.ParallelizeUntil(ctx, 8, planPools*planSlots, func(i int) { f.fillSlot(ctx, i%planPools, i/planPools) })
	return f
}

func scrapePrices(ctx context.Context, env *environment.Environment) (metrics environment.Metrics) {
	controller := lo.Must(env.StartController(ctx, environment.Stock))
	defer controller.Kill()
	// The gauges are set one by one, so the scrape after the first that has any is whole.
	seen := 0
	until(ctx, 3*time.Second, func() bool {
		if metrics = lo.Must(controller.Scrape(ctx)); metrics.Sum("karpenter_cloudprovider_instance_type_offering_price_estimate") > 0 {
			seen++
		}
		return seen == 2
	})
	return metrics
}

// create writes an object, and then the status that setStatus gives it.
func (f *rollingFleet) create(ctx context.Context, object client.Object, setStatus func()) {
	lo.Must0(f.env.Client.Create(ctx, object))
	setStatus()
	lo.Must0(f.env.Client.Status().Update(ctx, object))
}

func (f *rollingFleet) createNode(ctx context.Context, pool *karpv1.NodePool, i int) {
	template := scheduler.NewNodeClaimTemplate(pool.DeepCopy())
	template.IsStaticNodeClaim = true // It then needs no instance types.
	claim, subnet := template.ToNodeClaim(), f.class.Status.Subnets[i/planPools%len(f.class.Status.Subnets)]
	claim.Name = fmt.Sprint("node-", i)
	for key, requirement := range f.size.Requirements {
		if requirement.Len() == 1 {
			claim.Labels[key] = requirement.Any()
		}
	}
	claim.Labels = lo.Assign(claim.Labels, map[string]string{environment.ZoneLabel: subnet.Zone, environment.ZoneIDLabel: subnet.ZoneID, karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand})
	claim.Annotations = lo.Assign(claim.Annotations, f.class.Annotations)
	image, _ := lo.Find(f.class.Status.AMIs, func(image awsv1.AMI) bool {
		return lo.EveryBy(image.Requirements, func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpDoesNotExist || lo.Contains(r.Values, "amd64")
		})
	})
	f.create(ctx, claim, func() {
		claim.Status = karpv1.NodeClaimStatus{NodeName: claim.Name, ProviderID: fmt.Sprintf("aws:///%s/i-%d", subnet.Zone, i), ImageID: image.ID,
			Capacity: f.size.Capacity.DeepCopy(), Allocatable: f.size.Allocatable().DeepCopy()}
		for _, condition := range []string{karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized, karpv1.ConditionTypeConsolidatable} {
			claim.StatusConditions().SetTrue(condition)
		}
	})
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: claim.Name, Labels: lo.Assign(claim.Labels,
			map[string]string{corev1.LabelHostname: claim.Name, karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true"})},
		Spec: corev1.NodeSpec{ProviderID: claim.Status.ProviderID},
		Status: corev1.NodeStatus{Capacity: claim.Status.Capacity, Allocatable: claim.Status.Allocatable,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
	lo.Must0(f.env.Client.Create(ctx, node))
	node.Spec.Taints = nil // The API server gives each new node the not-ready taint.
	lo.Must0(f.env.Client.Update(ctx, node))
}

func (f *rollingFleet) createDaemonSet(ctx context.Context, name string) {
	from := environment.Pods(name, 0, environment.CPU("100m"))
	set := &appsv1.DaemonSet{ObjectMeta: from.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: from.Spec.Selector, Template: from.Spec.Template}}
	f.create(ctx, set, func() {
		set.Status = appsv1.DaemonSetStatus{ObservedGeneration: 1, DesiredNumberScheduled: planNodes, CurrentNumberScheduled: planNodes,
			UpdatedNumberScheduled: planNodes, NumberReady: planNodes, NumberAvailable: planNodes}
	})
	f.createPods(ctx, set, "DaemonSet", set.Spec.Template, lo.Range(planNodes))
}

// fillSlot puts one pod on each of a pool's nodes. Of three slots one spreads over zones, and one keeps its pods apart.
// That one is two Deployments, so that it does not by itself need every node.
func (f *rollingFleet) fillSlot(ctx context.Context, pool, slot int) {
	nodes := lo.RangeWithSteps(pool, planNodes, planPools)
	options := []environment.PodOption{environment.Selecting("team", fmt.Sprint("team-", pool)), environment.CPU(fmt.Sprintf("%dm", 500+slot))}
	groups := [][]int{nodes}
	switch slot % 3 {
	case 1:
		options = append(options, environment.SpreadBy(environment.ZoneLabel))
	case 2:
		options, groups = append(options, environment.OnePerNode()), lo.Chunk(nodes, len(nodes)/2)
	}
	for i, group := range groups {
		deployment := environment.Pods(fmt.Sprintf("app-%d-%d-%d", pool, slot, i), int32(len(group)), options...)
		f.createDeployment(ctx, deployment, group)
		if slot%4 == 0 {
			f.protect(ctx, deployment)
		}
	}
}

func (f *rollingFleet) createDeployment(ctx context.Context, deployment *appsv1.Deployment, nodes []int) {
	container, n := &deployment.Spec.Template.Spec.Containers[0], *deployment.Spec.Replicas
	container.Resources.Requests[corev1.ResourceMemory] = resource.MustParse("1536Mi")
	container.Env = lo.Times(10, func(n int) corev1.EnvVar {
		return corev1.EnvVar{Name: fmt.Sprint("SETTING_", n), Value: "a value about as long as the address of a service"}
	})
	f.create(ctx, deployment, func() {
		deployment.Status = appsv1.DeploymentStatus{ObservedGeneration: 1, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n}
	})
	template := *deployment.Spec.Template.DeepCopy()
	template.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = "5d8f7c"
	set := &appsv1.ReplicaSet{ObjectMeta: ownedBy(deployment, "Deployment", deployment.Name+"-5d8f7c", template.Labels),
		Spec: appsv1.ReplicaSetSpec{Replicas: &n, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template}}
	f.create(ctx, set, func() {
		set.Status = appsv1.ReplicaSetStatus{ObservedGeneration: 1, Replicas: n, FullyLabeledReplicas: n, ReadyReplicas: n, AvailableReplicas: n}
	})
	f.createPods(ctx, set, "ReplicaSet", template, nodes)
}

func (f *rollingFleet) createPods(ctx context.Context, owner client.Object, kind string, template corev1.PodTemplateSpec, nodes []int) {
	for _, node := range nodes {
		template := template.DeepCopy()
		pod := &corev1.Pod{ObjectMeta: ownedBy(owner, kind, fmt.Sprintf("%s-%d", owner.GetName(), node), template.Labels), Spec: template.Spec}
		pod.Spec.NodeName = fmt.Sprint("node-", node)
		f.create(ctx, pod, func() {
			pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, new(metav1.Now())
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue}, {Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		})
	}
}

func (f *rollingFleet) protect(ctx context.Context, deployment *appsv1.Deployment) {
	const allowed = 2
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: deployment.Namespace, Name: deployment.Name},
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: deployment.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(allowed))}}
	f.create(ctx, budget, func() {
		n := *deployment.Spec.Replicas
		budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, ExpectedPods: n, CurrentHealthy: n, DesiredHealthy: n - allowed, DisruptionsAllowed: allowed}
	})
}

func ownedBy(owner client.Object, kind, name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: owner.GetNamespace(), Name: name, Labels: labels,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind(kind))}}
}
