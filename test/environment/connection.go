package environment

import (
	"context"
	"errors"
	"io"
	"maps"
	"strings"
	"sync"

	_ "github.com/aws/karpenter-provider-aws/pkg/apis/v1" // Adds EC2NodeClass to the scheme.
	"github.com/go-logr/logr"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	_ "sigs.k8s.io/karpenter/pkg/apis/v1alpha1" // Adds NodeOverlay to the scheme.
	sigsyaml "sigs.k8s.io/yaml"
)

// Namespace is where workloads go unless they name another.
const Namespace = "default"

// Connection is a connection to any Kubernetes cluster.
type Connection struct {
	Config *rest.Config
	// Client reads from the API server, not from a cache.
	Client    client.WithWatch
	Clientset kubernetes.Interface
	// Close stops watching.
	Close func()

	firstWrites sync.Map
}

// Connect starts watching the cluster's nodes.
func Connect(ctx context.Context, config *rest.Config) (*Connection, error) {
	// The client libraries log each reconnection, which would drown what a demo or a spec has to say.
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())

	kube, clientErr := client.NewWithWatch(config, client.Options{})
	clientset, clientsetErr := kubernetes.NewForConfig(config)
	if err := errors.Join(clientErr, clientsetErr); err != nil {
		return nil, err
	}
	watching, stop := context.WithCancel(context.Background())
	c := &Connection{Config: config, Client: kube, Clientset: clientset, Close: stop}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(clientset.CoreV1().RESTClient(), "nodes", "", fields.Everything()),
		ObjectType:    &corev1.Node{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: func(node any) { c.firstWrites.Store(node.(*corev1.Node).Name, node) }},
	})
	go informer.RunWithContext(watching)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		stop()
		return nil, ctx.Err()
	}
	return c, nil
}

// FirstWrite returns the first version of a node that the API server showed to a watch, or nil.
func (c *Connection) FirstWrite(name string) *corev1.Node {
	node, _ := c.firstWrites.Load(name)
	first, _ := node.(*corev1.Node)
	return first
}

// Decode reads the objects of a YAML or JSON manifest.
func Decode(manifest string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(manifest), 4096); ; {
		var object *unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if object != nil {
			objects = append(objects, object)
		}
	}
}

// Manifest is the YAML that a user would write for the objects.
func Manifest(objects ...client.Object) (manifest string) {
	for _, object := range objects {
		var content unstructured.Unstructured
		lo.Must0(json.Unmarshal(lo.Must(json.Marshal(object)), &content.Object))
		content.SetGroupVersionKind(lo.Must(apiutil.GVKForObject(object, scheme.Scheme)))
		delete(content.Object, "status")
		// A server-side apply refuses the null that a list without omitempty becomes.
		spec, _ := content.Object["spec"].(map[string]any)
		maps.DeleteFunc(spec, func(_ string, value any) bool { return value == nil })
		manifest += "---\n" + string(lo.Must(sigsyaml.Marshal(content.Object)))
	}
	return manifest
}

// Apply applies a manifest, server-side, as far as the first object that is refused.
func (c *Connection) Apply(ctx context.Context, manifest string) error {
	objects, err := Decode(manifest)
	if err != nil {
		return err
	}
	return c.apply(ctx, objects)
}

func (c *Connection) apply(ctx context.Context, objects []*unstructured.Unstructured) error {
	for _, object := range objects {
		if err := c.DefaultNamespace(object); err != nil {
			return err
		}
		if err := c.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("sandbox"), client.ForceOwnership); err != nil {
			return err
		}
	}
	return nil
}

// DefaultNamespace puts an object that needs a namespace and has none in Namespace.
func (c *Connection) DefaultNamespace(object client.Object) error {
	namespaced, err := c.Client.IsObjectNamespaced(object)
	if namespaced && object.GetNamespace() == "" {
		object.SetNamespace(Namespace)
	}
	return err
}
