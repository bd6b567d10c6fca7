package environment

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationv1 "k8s.io/client-go/applyconfigurations/coordination/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/test/environment/process"
)

const (
	// officialImage is the repository whose images run Stock. Any other image runs Plumbline.
	officialImage = "public.ecr.aws/karpenter/controller"
	// crashBackOff is how long a controller that has ended stays down.
	crashBackOff = 10 * time.Second
)

// Deployment runs the pod of kube-system/karpenter as a local process. The pod is bound to no node, so that the
// cluster has only Karpenter's. Its image, arguments and literal variables count, and nothing else in it does.
type Deployment struct {
	// MetricsURL stays the same across restarts, as does LogPath.
	MetricsURL, LogPath string
	// Report is told of each start and each failure.
	Report func(format string, args ...any)

	env   *Environment
	ports []int
	pods  cache.Store

	// pod is the one that is being run, or nil.
	pod        *corev1.Pod
	controller *Controller
	restarts   int32
	retryAt    time.Time
}

// Deploy creates the official chart's Deployment with one replica and the given variables, and waits until its
// controller is ready. From then on, call Run to follow edits.
func (e *Environment) Deploy(ctx context.Context, binary Binary, variables Variables) (*Deployment, error) {
	ports, err := process.FreePorts(2)
	if err != nil {
		return nil, err
	}
	object := e.deployment(binary, variables)
	if err := e.Client.Create(ctx, object); err != nil {
		return nil, err
	}
	d := &Deployment{
		MetricsURL: loopbackURL(ports[0]), LogPath: e.logPath(ports), Report: func(string, ...any) {}, env: e, ports: ports,
	}
	var informer cache.Controller
	d.pods, informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(e.Clientset.CoreV1().RESTClient(), "pods", ControllerNamespace, func(options *metav1.ListOptions) {
			options.LabelSelector = metav1.FormatLabelSelector(object.Spec.Selector)
		}),
		ObjectType: &corev1.Pod{},
		Handler:    cache.ResourceEventHandlerFuncs{},
	})
	go informer.RunWithContext(ctx)
	for d.newestPod() == nil {
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
	d.pod = d.newestPod()
	return d, d.start(ctx)
}

func (e *Environment) deployment(binary Binary, variables Variables) *appsv1.Deployment {
	object := e.chart.deployment.DeepCopy()
	object.Spec.Replicas, object.Spec.Strategy = new(int32(1)), appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	object.Spec.Template.Spec.SchedulerName = "sandbox" // There is none of that name.
	container := &object.Spec.Template.Spec.Containers[0]
	if binary != Stock {
		container.Image = "plumbline"
	}
	container.Env = lo.Reject(container.Env, func(variable corev1.EnvVar, _ int) bool { return lo.HasKey(variables, variable.Name) })
	for name, value := range variables {
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: value})
	}
	return object
}

// Run follows the Deployment until the context ends: a new pod gets a new process, and a process that ends is started
// again.
func (d *Deployment) Run(ctx context.Context) {
	for sleep(ctx, 200*time.Millisecond) == nil {
		if err := d.sync(ctx); err != nil && ctx.Err() == nil {
			d.Report("%v", err)
		}
	}
}

func (d *Deployment) sync(ctx context.Context) error {
	if newest := d.newestPod(); lo.FromPtr(newest).UID != lo.FromPtr(d.pod).UID {
		d.kill()
		d.pod, d.restarts, d.retryAt = newest, 0, time.Time{}
	}
	switch {
	case d.pod == nil:
		return nil
	case d.controller == nil && time.Now().After(d.retryAt):
		return d.start(ctx)
	case d.controller != nil && d.controller.Exited():
		return d.backOff(ctx, fmt.Errorf("the controller ended:\n%s", d.controller.Log()))
	default:
		return nil
	}
}

func (d *Deployment) newestPod() *corev1.Pod {
	pods := lo.FilterMap(d.pods.List(), func(object any, _ int) (*corev1.Pod, bool) {
		pod := object.(*corev1.Pod)
		return pod, pod.DeletionTimestamp == nil
	})
	return lo.MaxBy(pods, func(a, b *corev1.Pod) bool {
		return a.CreationTimestamp.After(b.CreationTimestamp.Time) || a.CreationTimestamp.Equal(&b.CreationTimestamp) && a.Name > b.Name
	})
}

func (d *Deployment) start(ctx context.Context) (err error) {
	container := d.pod.Spec.Containers[0]
	binary := lo.Ternary(strings.HasPrefix(container.Image, officialImage), Stock, Plumbline)
	path := d.env.Paths.Binary(binary)
	if err := mustExist(path, "controllers"); err != nil {
		return d.backOff(ctx, err)
	}
	// The environment's own variables come last, so that no edit of them aims the controller at a real account.
	d.controller, err = d.env.startProcess(ctx, exec.Command(path, container.Args...), d.ports, lo.Assign(literals(container), d.env.localVariables(d.ports)))
	if err != nil {
		return d.backOff(ctx, err)
	}
	d.Report("Pod %s is ready, and runs %s", d.pod.Name, strings.TrimPrefix(path, d.env.Paths.Root+string(filepath.Separator)))
	// In a pod, the controller would sign the lease with its host name, which is the pod's name.
	lease := coordinationv1.Lease("karpenter-leader-election", ControllerNamespace).WithSpec(coordinationv1.LeaseSpec().WithHolderIdentity(d.pod.Name + "_sandbox"))
	return errors.Join(d.env.Client.Apply(ctx, lease, client.FieldOwner("sandbox"), client.ForceOwnership), d.writeStatus(ctx, true))
}

func (d *Deployment) backOff(ctx context.Context, cause error) error {
	d.kill()
	d.restarts, d.retryAt = d.restarts+1, time.Now().Add(crashBackOff)
	return errors.Join(cause, d.writeStatus(ctx, false))
}

func (d *Deployment) kill() {
	if d.controller != nil {
		d.controller.Kill()
		d.controller = nil
	}
}

func (d *Deployment) writeStatus(ctx context.Context, ready bool) error {
	container := d.pod.Spec.Containers[0]
	patch := fmt.Appendf(nil, `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":%q}],
		"containerStatuses":[{"name":%q,"image":%q,"ready":%t,"restartCount":%d,"state":%s}]}}`,
		lo.Ternary(ready, "True", "False"), container.Name, container.Image, ready, d.restarts,
		lo.Ternary(ready, `{"running":{}}`, `{"waiting":{"reason":"CrashLoopBackOff"}}`))
	return client.IgnoreNotFound(d.env.Client.Status().Patch(ctx, d.pod.DeepCopy(), client.RawPatch(types.MergePatchType, patch)))
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
