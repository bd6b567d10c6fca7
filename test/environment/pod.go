package environment

// This file has what Kubernetes sees of the controller: its Deployment, its pod and the pod's node.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/upstream/line"
	"github.com/plumbline/plumbline/internal/version"
	"github.com/plumbline/plumbline/test/environment/agent"
)

// officialImage is the repository whose images run Stock. Any other image runs Plumbline.
const officialImage = "public.ecr.aws/karpenter/controller"

// image is tagged with the release that the binary is built on. The chart in that release's module names an older one.
func (b Binary) image() string {
	if b == Stock {
		return officialImage + ":" + line.Built.Provider()
	}
	return "plumbline:dev" + version.TagInfix + line.Built.Provider()
}

// AddManagedNode adds a node that is not Karpenter's, in the first zone, to which kube-scheduler then binds the pod of
// Deploy or RollOut. Without it that pod stays on no node, for the suites that expect every node to be Karpenter's.
func (e *Environment) AddManagedNode(ctx context.Context) error {
	e.hasManagedNode = true
	return e.Client.Create(ctx, agent.ManagedNode(e.AWS.Zones()[0], e.PortForwarder))
}

// RollOut has the chart's Deployment name a controller, and waits until its pod is the only one and is ready. It is
// for a caller that runs the process itself, with StartController, which then holds the Lease in that pod's name.
func (e *Environment) RollOut(ctx context.Context, binary Binary) error {
	if err := e.writeDeployment(ctx, binary, nil); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 5*time.Minute, true, func(ctx context.Context) (bool, error) {
		var list corev1.PodList
		if err := e.Client.List(ctx, &list, client.InNamespace(ControllerNamespace), client.MatchingLabels(e.chart.deployment.Spec.Selector.MatchLabels)); err != nil {
			return false, err
		}
		pods := lo.ToSlicePtr(list.Items)
		pod := e.podToRun(pods)
		if len(pods) != 1 || pod == nil || pod.Spec.Containers[0].Image != binary.image() {
			return false, e.removeStopped(ctx, pods)
		}
		e.rolledOut = pod
		return true, e.writePodStatus(ctx, pod, true, 0)
	})
}

// writeDeployment creates or replaces the official chart's Deployment, with one replica.
func (e *Environment) writeDeployment(ctx context.Context, binary Binary, variables Variables) error {
	object := e.chart.deployment.DeepCopy()
	object.Spec.Replicas, object.Spec.Strategy = new(int32(1)), appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	if !e.hasManagedNode {
		object.Spec.Template.Spec.SchedulerName = "sandbox" // There is none of that name.
	}
	container := &object.Spec.Template.Spec.Containers[0]
	container.Image = binary.image()
	container.Env = lo.Reject(container.Env, func(variable corev1.EnvVar, _ int) bool { return lo.HasKey(variables, variable.Name) })
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: variables[name]})
	}
	// The chart writes each port twice, from one value.
	for i, variable := range portVariables {
		container.Ports[i].ContainerPort = portIn(*container, variable)
	}
	err := e.Client.Update(ctx, object)
	if apierrors.IsNotFound(err) {
		return e.Client.Create(ctx, object)
	}
	return err
}

// podToRun returns the newest pod that has the node it needs and is not being deleted, or nil.
func (e *Environment) podToRun(pods []*corev1.Pod) *corev1.Pod {
	runnable := lo.Filter(pods, func(pod *corev1.Pod, _ int) bool {
		return pod.DeletionTimestamp == nil && (!e.hasManagedNode || pod.Spec.NodeName != "")
	})
	return lo.MaxBy(runnable, func(a, b *corev1.Pod) bool {
		return a.CreationTimestamp.After(b.CreationTimestamp.Time) || a.CreationTimestamp.Equal(&b.CreationTimestamp) && a.Name > b.Name
	})
}

// removeStopped ends the grace period of the pods that are being deleted, as a kubelet does once their process has ended.
func (e *Environment) removeStopped(ctx context.Context, pods []*corev1.Pod) (err error) {
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			err = errors.Join(err, client.IgnoreNotFound(e.Client.Delete(ctx, pod.DeepCopy(), client.GracePeriodSeconds(0))))
		}
	}
	return err
}

// portVariables are in the order of the chart's container ports, and of a local process's.
var portVariables = []string{"METRICS_PORT", "HEALTH_PROBE_PORT"}

// portIn returns 0 for a variable that is no port, which the API server refuses and no port-forward asks for.
func portIn(container corev1.Container, variable string) int32 {
	port, _ := strconv.ParseInt(literals(container)[variable], 10, 32)
	return int32(port)
}

// route sends the port-forwards for a pod to the ports of its local process.
func (e *Environment) route(pod *corev1.Pod, ports []int) {
	routes := map[int32]int{}
	for i, variable := range portVariables {
		routes[portIn(pod.Spec.Containers[0], variable)] = ports[i]
	}
	e.PortForwarder.Route(client.ObjectKeyFromObject(pod), routes)
}

// Undeploy kills the controllers and removes what AddManagedNode and Deploy made, which Reset leaves.
func (e *Environment) Undeploy(ctx context.Context) error {
	for _, controller := range e.Controllers() {
		controller.Kill()
	}
	e.hasManagedNode, e.rolledOut = false, nil
	// It repeats until a pass finds nothing, because the controller manager may still be creating pods.
	ours := client.ListOptions{Namespace: ControllerNamespace, LabelSelector: labels.SelectorFromSet(e.chart.deployment.Spec.Selector.MatchLabels)}
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 5*time.Minute, true, func(ctx context.Context) (bool, error) {
		var sets appsv1.ReplicaSetList
		var pods corev1.PodList
		all := &client.DeleteAllOfOptions{ListOptions: ours, DeleteOptions: client.DeleteOptions{GracePeriodSeconds: new(int64(0))}}
		err := errors.Join(e.Client.List(ctx, &sets, &ours), e.Client.List(ctx, &pods, &ours), e.Client.DeleteAllOf(ctx, &appsv1.Deployment{}, all),
			e.Client.DeleteAllOf(ctx, &appsv1.ReplicaSet{}, all), e.Client.DeleteAllOf(ctx, &corev1.Pod{}, all))
		return len(sets.Items)+len(pods.Items) == 0, err
	})
	e.leaseMu.Lock()
	defer e.leaseMu.Unlock()
	return errors.Join(err,
		client.IgnoreNotFound(e.Client.Delete(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: ControllerNamespace, Name: LeaseName}})),
		client.IgnoreNotFound(e.Client.Delete(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: agent.ManagedNodeName}})))
}

func (e *Environment) writePodStatus(ctx context.Context, pod *corev1.Pod, ready bool, restarts int32) error {
	container := pod.Spec.Containers[0]
	condition, state := corev1.ConditionTrue, `{"running":{}}`
	if !ready {
		condition, state = corev1.ConditionFalse, `{"waiting":{"reason":"CrashLoopBackOff"}}`
	}
	patch := fmt.Appendf(nil, `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":%q}],
		"containerStatuses":[{"name":%q,"image":%q,"ready":%t,"restartCount":%d,"state":%s}]}}`,
		condition, container.Name, container.Image, ready, restarts, state)
	return client.IgnoreNotFound(e.Client.Status().Patch(ctx, pod.DeepCopy(), client.RawPatch(types.MergePatchType, patch)))
}
