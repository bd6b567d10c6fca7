// Package agent stands in for the kubelets of simulated instances, and for the cloud controller manager. It registers
// each instance from its user data and acts out its pods. A kubelet's writes are made as system:node:NAME, so
// NodeRestriction applies.
package agent

import (
	"context"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/test/environment/awssim"
)

// step is one of the things that the agent does.
type step int

const (
	boot step = iota
	initializeNode
	reboot
	removeNode
	runPod
)

// task is a step for a node, by its name, or for a pod, by its key.
type task struct {
	step step
	name string
}

// Agent is safe for concurrent use.
type Agent struct {
	config      *rest.Config
	transport   http.RoundTripper
	admin       corev1client.CoreV1Interface
	pods, nodes cache.Store
	queue       workqueue.TypedRateLimitingInterface[task]
	stop        func()

	mu        sync.Mutex
	instances map[string]awssim.Instance
	// held has an entry for each step that is on hold, with the tasks that wait.
	held         map[step][]task
	bootFailures map[string]error
	// broken is nil unless pods crash on some instances.
	broken func(awssim.Instance) bool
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
		config: config, transport: httpClient.Transport, admin: admin,
		instances: map[string]awssim.Instance{}, held: map[step][]task{}, bootFailures: map[string]error{},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[task](50*time.Millisecond, 2*time.Second)),
	}
	enqueue := func(pod any) { a.queue.Add(task{runPod, cache.MetaObjectToName(pod.(*corev1.Pod)).String()}) }
	var podInformer, nodeInformer cache.Controller
	a.pods, podInformer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(admin.RESTClient(), "pods", "", fields.OneTermNotEqualSelector("spec.nodeName", "")),
		ObjectType:    &corev1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, pod any) { enqueue(pod) }},
	})
	a.nodes, nodeInformer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(admin.RESTClient(), "nodes", "", fields.Everything()),
		ObjectType:    &corev1.Node{},
		Handler:       cache.ResourceEventHandlerFuncs{},
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { podInformer.RunWithContext(ctx) })
	running.Go(func() { nodeInformer.RunWithContext(ctx) })
	for range 8 {
		running.Go(func() { a.work(ctx) })
	}
	a.stop = func() { cancel(); a.queue.ShutDown(); running.Wait() }
	return a, nil
}

// Stop returns once the agent will write no more.
func (a *Agent) Stop() { a.stop() }

// Observe boots an instance once it runs, reboots it, or removes its node once it has shut down.
func (a *Agent) Observe(instance awssim.Instance) {
	a.mu.Lock()
	defer a.mu.Unlock()
	name := NodeName(instance)
	a.instances[name] = instance
	switch {
	case instance.Terminated:
		a.queue.AddAfter(task{removeNode, name}, time.Until(instance.Gone))
	case instance.Reboots > 0:
		a.queue.AddAfter(task{reboot, name}, rebootTime)
	default:
		a.queue.AddAfter(task{boot, name}, time.Until(instance.Running))
	}
}

// HoldBoots keeps new instances from joining until the returned function is called.
func (a *Agent) HoldBoots() (release func()) { return a.hold(boot) }

// HoldCloudController leaves new nodes uninitialized until the returned function is called.
func (a *Agent) HoldCloudController() (release func()) { return a.hold(initializeNode) }

func (a *Agent) hold(s step) (release func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, held := a.held[s]; !held {
		a.held[s] = nil
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, t := range a.held[s] {
			a.queue.Add(t)
		}
		delete(a.held, s)
	}
}

// putAside keeps a task for later if its step is on hold.
func (a *Agent) putAside(t task) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	waiting, held := a.held[t.step]
	if held {
		a.held[t.step] = append(waiting, t)
	}
	return held
}

func (a *Agent) work(ctx context.Context) {
	steps := map[step]func(context.Context, string) error{
		boot: a.boot, initializeNode: a.initializeNode, reboot: a.reboot, removeNode: a.removeNode, runPod: a.runPod,
	}
	for {
		t, done := a.queue.Get()
		if done {
			return
		}
		if !a.putAside(t) && client.IgnoreNotFound(steps[t.step](ctx, t.name)) != nil {
			a.queue.AddRateLimited(t)
		} else {
			a.queue.Forget(t)
		}
		a.queue.Done(t)
	}
}

func (a *Agent) instance(node string) awssim.Instance {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.instances[node]
}

func (a *Agent) as(node string) corev1client.CoreV1Interface {
	identity := transport.ImpersonationConfig{UserName: "system:node:" + node, Groups: []string{"system:nodes"}}
	// This configuration has already made a client, so it cannot fail.
	kubelet, _ := corev1client.NewForConfigAndClient(a.config, &http.Client{Transport: transport.NewImpersonatingRoundTripper(identity, a.transport)})
	return kubelet
}
