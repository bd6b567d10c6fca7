// Package joined counts the nodes that did and did not have their AZ ID when they joined.
package joined

import (
	"context"
	"strconv"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/utils"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

var nodesJoined = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "plumbline_nodes_joined_total",
	Help: "Registered nodes, by whether their first version had the right AZ ID and by how they were launched.",
}, []string{"zone_id_at_boot", "reason"})

// Controller listens to the informer itself, because a reconciler never sees an object's first version for certain.
// The informer calls it from one goroutine.
type Controller struct {
	outcome func(instanceID string) string
	// firstZoneID is the first AZ ID label of each node that has not registered yet.
	firstZoneID map[string]string
}

var _ toolscache.ResourceEventHandler = (*Controller)(nil)

// NewController takes a function that says which kind of launch template an instance came from.
func NewController(outcome func(instanceID string) string) *Controller {
	return &Controller{outcome: outcome, firstZoneID: map[string]string{}}
}

// Register starts counting once elected, so that two replicas do not count a node twice.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	// Series that start at zero let increase() see the first node.
	nodesJoined.WithLabelValues("true", string(apis.LaunchZonal))
	for _, reason := range apis.LaunchFallbacks {
		nodesJoined.WithLabelValues("false", string(reason))
	}
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		informer, err := m.GetCache().GetInformer(ctx, &corev1.Node{})
		if err == nil {
			_, err = informer.AddEventHandler(c)
		}
		return err
	}))
}

// OnAdd notes the label that a node came with.
func (c *Controller) OnAdd(object any, _ bool) {
	if node := object.(*corev1.Node); !registered(node) {
		c.firstZoneID[node.Name] = node.Labels[awsv1.LabelTopologyZoneID]
	}
}

// OnUpdate counts a node when it registers: by then it is known whose it is, and it has its true ID.
func (c *Controller) OnUpdate(_, object any) {
	node := object.(*corev1.Node)
	first, waiting := c.firstZoneID[node.Name]
	if !waiting || !registered(node) {
		return
	}
	delete(c.firstZoneID, node.Name)
	// EKS Auto Mode registers its nodes with the same label.
	if node.Labels[apis.ComputeTypeLabel] == apis.ComputeAuto && node.Labels[awsv1.LabelNodeClass] == "" {
		return
	}
	instanceID, _ := utils.ParseInstanceID(node.Spec.ProviderID) // No ID has no outcome.
	right := first != "" && first == node.Labels[awsv1.LabelTopologyZoneID]
	nodesJoined.WithLabelValues(strconv.FormatBool(right), c.outcome(instanceID)).Inc()
}

// OnDelete forgets a node that never registered.
func (c *Controller) OnDelete(object any) {
	if name, err := toolscache.DeletionHandlingObjectToName(object); err == nil {
		delete(c.firstZoneID, name.Name)
	}
}

func registered(node *corev1.Node) bool {
	return node.Labels[karpv1.NodeRegisteredLabelKey] == "true"
}
