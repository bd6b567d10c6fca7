// Package agent stands in for the kubelets of simulated instances. It registers each one from its user data, runs its
// pods, and writes as system:node:NAME, so NodeRestriction applies.
package agent

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/test/environment/awssim"
)

// task is an instance, by its node's name, or a pod, by its key.
type task struct{ node, pod string }

// Agent is safe for concurrent use.
type Agent struct {
	config    *rest.Config
	transport http.RoundTripper
	admin     corev1client.CoreV1Interface
	pods      cache.Store
	queue     workqueue.TypedRateLimitingInterface[task]
	stop      func()

	mu        sync.Mutex
	instances map[string]awssim.Instance
	held      bool
	waiting   []task
}

// Start runs an agent until Stop.
func Start(config *rest.Config) (*Agent, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	admin, err := corev1client.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	a := &Agent{
		config: config, transport: httpClient.Transport, admin: admin, instances: map[string]awssim.Instance{},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[task](50*time.Millisecond, 2*time.Second)),
	}
	enqueue := func(pod any) { a.queue.Add(task{pod: cache.MetaObjectToName(pod.(*corev1.Pod)).String()}) }
	var informer cache.Controller
	a.pods, informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(admin.RESTClient(), "pods", "", fields.OneTermNotEqualSelector("spec.nodeName", "")),
		ObjectType:    &corev1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, pod any) { enqueue(pod) }},
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	for range 8 {
		running.Go(func() { a.work(ctx) })
	}
	a.stop = func() { cancel(); a.queue.ShutDown(); running.Wait() }
	return a, nil
}

// Stop returns once the agent will write no more.
func (a *Agent) Stop() { a.stop() }

// Observe boots a new instance, or removes the node of a terminated one as the cloud controller manager would.
func (a *Agent) Observe(instance awssim.Instance) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := task{node: NodeName(instance)}
	a.instances[t.node] = instance
	if a.held && !instance.Terminated {
		a.waiting = append(a.waiting, t)
	} else {
		a.queue.Add(t)
	}
}

// HoldBoots keeps new instances from joining until the returned function is called.
func (a *Agent) HoldBoots() (release func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.held = true
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, t := range a.waiting {
			a.queue.Add(t)
		}
		a.held, a.waiting = false, nil
	}
}

func (a *Agent) work(ctx context.Context) {
	for {
		t, done := a.queue.Get()
		if done {
			return
		}
		var err error
		if t.pod != "" {
			err = a.syncPod(ctx, t.pod)
		} else {
			err = a.syncNode(ctx, t.node)
		}
		if client.IgnoreNotFound(err) != nil {
			a.queue.AddRateLimited(t)
		} else {
			a.queue.Forget(t)
		}
		a.queue.Done(t)
	}
}

func (a *Agent) as(node string) corev1client.CoreV1Interface {
	identity := transport.ImpersonationConfig{UserName: "system:node:" + node, Groups: []string{"system:nodes"}}
	// This configuration has already made a client, so it cannot fail.
	kubelet, _ := corev1client.NewForConfigAndClient(a.config, &http.Client{Transport: transport.NewImpersonatingRoundTripper(identity, a.transport)})
	return kubelet
}

func (a *Agent) syncNode(ctx context.Context, name string) error {
	a.mu.Lock()
	instance := a.instances[name]
	a.mu.Unlock()
	if instance.Terminated {
		return a.admin.Nodes().Delete(ctx, name, metav1.DeleteOptions{})
	}
	_, err := a.as(name).Nodes().Create(ctx, newNode(instance), metav1.CreateOptions{FieldManager: "kubelet"})
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		fmt.Fprintf(os.Stderr, "instance %s cannot join: %v\n", instance.ID, err)
		return nil
	}
	return client.IgnoreAlreadyExists(err)
}

func (a *Agent) syncPod(ctx context.Context, key string) error {
	object, found, err := a.pods.GetByKey(key)
	if !found {
		return err
	}
	pod := object.(*corev1.Pod)
	pods := a.as(pod.Spec.NodeName).Pods(pod.Namespace)
	switch {
	case pod.DeletionTimestamp != nil:
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	case pod.Status.Phase == corev1.PodPending:
		running := fmt.Appendf(nil, `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True","lastTransitionTime":%q}]}}`, time.Now().UTC().Format(time.RFC3339))
		_, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, running, metav1.PatchOptions{FieldManager: "kubelet"}, "status")
	}
	return err
}
