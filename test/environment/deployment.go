package environment

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/plumbline/plumbline/test/environment/process"
)

// crashBackOff is how long a controller that has ended stays down.
const crashBackOff = 10 * time.Second

// Deployment runs the pod of kube-system/karpenter as a local process. The pod's image, arguments, literal variables
// and grace period count, and nothing else in it does.
type Deployment struct {
	// MetricsURL stays the same across restarts, as does LogPath.
	MetricsURL, LogPath string
	// Report is told of each start and each failure.
	Report func(format string, args ...any)

	env   *Environment
	ports []int
	pods  cache.Store

	mu sync.Mutex
	// pod is the one that is being run, or nil.
	pod        *corev1.Pod
	controller *Controller
	restarts   int32
	retryAt    time.Time
	outage     outage
}

// Deploy creates the official chart's Deployment with one replica and the given variables, and waits until its
// controller is ready. From then on, call Run to follow edits.
func (e *Environment) Deploy(ctx context.Context, binary Binary, variables Variables) (*Deployment, error) {
	ports, err := process.FreePorts(2)
	if err != nil {
		return nil, err
	}
	if err := e.writeDeployment(ctx, binary, variables); err != nil {
		return nil, err
	}
	d := &Deployment{
		MetricsURL: loopbackURL(ports[0]), LogPath: e.logPath(ports), Report: func(string, ...any) {}, env: e, ports: ports,
	}
	var informer cache.Controller
	d.pods, informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(e.Clientset.CoreV1().RESTClient(), "pods", ControllerNamespace, func(options *metav1.ListOptions) {
			options.LabelSelector = metav1.FormatLabelSelector(e.chart.deployment.Spec.Selector)
		}),
		ObjectType: &corev1.Pod{},
		Handler:    cache.ResourceEventHandlerFuncs{},
	})
	go informer.RunWithContext(ctx)
	for d.pod == nil {
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
		d.pod = e.podToRun(d.listPods())
	}
	return d, d.start(ctx)
}

// Controller returns the pod's process, or nil while there is none.
func (d *Deployment) Controller() *Controller {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.controller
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
	d.mu.Lock()
	defer d.mu.Unlock()
	pods := d.listPods()
	if newest := d.env.podToRun(pods); lo.FromPtr(newest).UID != lo.FromPtr(d.pod).UID {
		d.stop(ctx)
		if d.pod != nil {
			if err := d.env.releaseLease(ctx); err != nil {
				return err
			}
			d.Report("Pod %s has stopped", d.pod.Name)
		}
		d.pod, d.restarts, d.retryAt = newest, 0, time.Time{}
	}
	if err := d.env.removeStopped(ctx, pods); err != nil {
		return err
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

func (d *Deployment) listPods() []*corev1.Pod {
	return lo.Map(d.pods.List(), func(object any, _ int) *corev1.Pod { return object.(*corev1.Pod) })
}

func (d *Deployment) start(ctx context.Context) (err error) {
	if d.outage == crashLooping {
		return errors.Join(d.backOff(ctx, nil), d.env.expireLease(ctx, d.pod))
	}
	container := d.pod.Spec.Containers[0]
	binary := lo.Ternary(strings.HasPrefix(container.Image, officialImage), Stock, Plumbline)
	path := d.env.Paths.Binary(binary)
	if err := mustExist(path, "controllers"); err != nil {
		return d.backOff(ctx, err)
	}
	// The environment's own variables come last, so that no edit of them aims the controller at a real account.
	variables := lo.Assign(literals(container), d.env.localVariables(d.ports))
	if d.outage == leaderless {
		// The chart grants no right to Leases in this namespace, so the process stands by for ever.
		variables["DISABLE_LEADER_ELECTION"], variables["LEADER_ELECTION_NAMESPACE"] = "false", Namespace
	}
	d.controller, err = d.env.startProcess(ctx, exec.Command(path, container.Args...), d.ports, variables)
	if err != nil {
		return d.backOff(ctx, err)
	}
	d.Report("Pod %s is ready, and runs %s", d.pod.Name, strings.TrimPrefix(path, d.env.Paths.Root+string(filepath.Separator)))
	d.env.route(d.pod, d.ports)
	if d.outage == leaderless {
		err = d.env.expireLease(ctx, d.pod)
	} else {
		err = d.env.holdLease(ctx, d.pod, d.controller)
	}
	return errors.Join(err, d.env.writePodStatus(ctx, d.pod, true, d.restarts))
}

func (d *Deployment) backOff(ctx context.Context, cause error) error {
	d.kill()
	d.restarts, d.retryAt = d.restarts+1, time.Now().Add(crashBackOff)
	return errors.Join(cause, d.env.writePodStatus(ctx, d.pod, false, d.restarts))
}

// stop does as a kubelet does: it sends SIGTERM, and kills a process that outlasts its pod's grace period.
func (d *Deployment) stop(ctx context.Context) {
	defer d.kill()
	if d.controller == nil || d.controller.Exited() {
		return
	}
	if running, err := os.FindProcess(d.controller.PID()); err != nil || running.Signal(syscall.SIGTERM) != nil {
		return
	}
	grace := lo.FromPtrOr(d.pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	ctx, cancel := context.WithTimeout(ctx, time.Duration(grace)*time.Second)
	defer cancel()
	for !d.controller.Exited() {
		if sleep(ctx, 20*time.Millisecond) != nil {
			return
		}
	}
}

func (d *Deployment) kill() {
	if d.controller != nil {
		d.controller.Kill()
		d.controller = nil
	}
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
