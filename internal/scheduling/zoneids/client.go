package zoneids

// Upstream has no hook between reading an object and scheduling it, so this file stands in for its client, and tells
// its callers apart by the controller name in their context. The property test fails when that stops working.

import (
	"context"
	"errors"
	"slices"
	"sync"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/plumbline/plumbline/internal/scheduling/fallback"
	"github.com/plumbline/plumbline/internal/zones"
)

// The controllers that see respelled objects. None of them writes a pod, a volume or a pool.
var (
	provisioner = new(provisioning.Provisioner).Name()
	disrupter   = new(disruption.Controller).Name()
	// These two keep pods in the cluster state for the scheduler: one of each DaemonSet, and those that repel others.
	daemonState = new(informer.DaemonSetController).Name()
	podState    = new(informer.PodController).Name()
)

// Client respells what the scheduler reads. Objects that do not mention AZ IDs pass untouched.
type Client struct {
	client.Client
	known func() zones.Map

	mu sync.Mutex
	// nodes is nil when a node's zone labels have changed since the last survey.
	nodes *Nodes
}

// NewClient decorates a client. known returns the AZ IDs that EC2 has reported, by zone name.
func NewClient(inner client.Client, known func() zones.Map) *Client {
	return &Client{Client: inner, known: known}
}

// Register has the client follow the nodes, which are too many to survey at each read.
func (c *Client) Register(ctx context.Context, m manager.Manager) error {
	informer, err := m.GetCache().GetInformer(ctx, &corev1.Node{})
	if err != nil {
		return err
	}
	forget := func(any) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.nodes = nil
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: forget, DeleteFunc: forget, UpdateFunc: func(before, after any) {
		if !labels.Equals(before.(*corev1.Node).Labels, after.(*corev1.Node).Labels) {
			forget(after)
		}
	}})
	return err
}

// read fetches what respelling depends on.
func (c *Client) read(ctx context.Context) (*Zones, error) {
	var classes awsv1.EC2NodeClassList
	var pools karpv1.NodePoolList
	nodes, err := c.survey(ctx)
	if err := errors.Join(err, c.Client.List(ctx, &classes, client.UnsafeDisableDeepCopy), c.Client.List(ctx, &pools, client.UnsafeDisableDeepCopy)); err != nil {
		return nil, err
	}
	return New(c.known(), classes.Items, pools.Items, nodes), nil
}

func (c *Client) survey(ctx context.Context) (Nodes, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes == nil {
		var nodes corev1.NodeList
		if err := c.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
			return Nodes{}, err
		}
		c.nodes = new(Survey(nodes.Items))
	}
	return *c.nodes, nil
}

// Get respells volumes, storage classes and running pods.
func (c *Client) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	return respelled(ctx, func() error { return c.Client.Get(ctx, key, object, options...) }, func() error { return c.respell(ctx, object) })
}

// respelled reads and then respells. After a panic halfway, it reads again, and gives that as it is.
func respelled(ctx context.Context, read, respell func() error) error {
	err := read()
	if err != nil || fallback.Try(ctx, fallback.ZoneIDs, func() { err = respell() }) {
		return err
	}
	return read()
}

func (c *Client) respell(ctx context.Context, object client.Object) error {
	switch caller := injection.GetControllerName(ctx); caller {
	case provisioner, disrupter:
		return storage(ctx, c.read, object)
	case podState:
		return c.runningPod(ctx, object)
	default:
		return nil
	}
}

// storage respells a PersistentVolume or a StorageClass, and leaves any other object as it is.
func storage(ctx context.Context, read source, object client.Object) error {
	switch object := object.(type) {
	case *corev1.PersistentVolume:
		return each(ctx, read, []*corev1.PersistentVolume{object}, volumeMentions, (*Zones).volume)
	case *storagev1.StorageClass:
		return each(ctx, read, []*storagev1.StorageClass{object}, storageClassMentions, (*Zones).storageClass)
	default:
		return nil
	}
}

func (c *Client) runningPod(ctx context.Context, object client.Object) error {
	pod, isPod := object.(*corev1.Pod)
	if !isPod || pod.Spec.NodeName == "" || lo.FromPtr(pod.Spec.Affinity).PodAntiAffinity == nil || !podMentions(pod) {
		return nil
	}
	var node corev1.Node
	if err := c.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node); err != nil {
		return client.IgnoreNotFound(err) // Upstream tries such a pod again.
	}
	return each(ctx, c.read, []*corev1.Pod{pod}, podMentions, func(z *Zones, pod *corev1.Pod) { z.RunningPod(&pod.Spec, &node) })
}

// List respells pods, DaemonSets and pools.
func (c *Client) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	return respelled(ctx, func() error { return c.Client.List(ctx, list, options...) }, func() error { return c.respellList(ctx, list, options) })
}

func (c *Client) respellList(ctx context.Context, list client.ObjectList, options []client.ListOption) error {
	if !slices.Contains([]string{provisioner, disrupter, daemonState}, injection.GetControllerName(ctx)) {
		return nil
	}
	switch list := list.(type) {
	case *corev1.PodList:
		if selector := selectorOf(options); selector != nil {
			return counted(ctx, c.read, list, selector) // The scheduler only counts these.
		}
		return each(ctx, c.read, lo.ToSlicePtr(list.Items), podMentions, func(z *Zones, pod *corev1.Pod) { z.Pod(&pod.Spec) })
	case *appsv1.DaemonSetList:
		return each(ctx, c.read, lo.ToSlicePtr(list.Items),
			func(daemons *appsv1.DaemonSet) bool { return Mentions(&daemons.Spec.Template.Spec) },
			func(z *Zones, daemons *appsv1.DaemonSet) { z.Pod(&daemons.Spec.Template.Spec) })
	case *karpv1.NodePoolList:
		return each(ctx, c.read, lo.ToSlicePtr(list.Items), poolMentions, (*Zones).Pool)
	default:
		return nil
	}
}

func selectorOf(options []client.ListOption) labels.Selector {
	return new(client.ListOptions).ApplyOptions(options).LabelSelector
}

// A source reads the zones. That takes several lists, so it is called only if an object mentions AZ IDs.
type source func(context.Context) (*Zones, error)

// counted leaves the pods on nodes with no AZ ID out of a list that was made for a term about AZ IDs.
func counted(ctx context.Context, read source, pods *corev1.PodList, selector labels.Selector) error {
	requirements, _ := selector.Requirements()
	if !slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() == byIDMarker }) {
		return nil
	}
	z, err := read(ctx)
	if err == nil {
		pods.Items = lo.Reject(pods.Items, func(pod corev1.Pod, _ int) bool { return z.withoutID.Has(pod.Spec.NodeName) })
	}
	return err
}

func podMentions(pod *corev1.Pod) bool { return Mentions(&pod.Spec) }

// each respells the objects that mention AZ IDs. It copies them first, because some lists share memory with the cache.
func each[T any, P interface {
	*T
	DeepCopy() *T
}](ctx context.Context, read source, objects []P, mentions func(P) bool, respell func(*Zones, P)) error {
	objects = lo.Filter(objects, func(object P, _ int) bool { return mentions(object) })
	if len(objects) == 0 {
		return nil
	}
	z, err := read(ctx)
	if err != nil {
		return err
	}
	for _, object := range objects {
		*object = *object.DeepCopy()
		respell(z, object)
	}
	return nil
}
