package pod

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// The search works on facts, which hold values and no words. statements.go words them, once the answer is known.
// Nothing reads a sentence back.

// A fact is what a constraint says.
type fact interface {
	statement(zoneMap) string
}

// What the pod asks for.
type (
	selectorFact struct {
		// part is "nodeSelector" or "node affinity".
		part        string
		requirement *scheduling.Requirement
	}
	requestFact struct {
		resource corev1.ResourceName
		total    resource.Quantity
		shares   []share
		// sole is set if the pod has one container.
		sole      bool
		defaulted *defaultFact
	}
	// A defaultFact is a request that a LimitRange set. Only the plugin can know its name.
	defaultFact struct {
		limitRange Object
		resource   corev1.ResourceName
	}
	hostPortFact struct {
		port   int32
		holder *corev1.Pod
		pool   string
	}
	volumeFact struct {
		claim *corev1.PersistentVolumeClaim
		// needs are alternatives. There are none for a volume that can be anywhere.
		needs []scheduling.Requirements
	}
	spreadFact struct {
		spread corev1.TopologySpreadConstraint
		key    topologyKeyFact
		// domains are those in which the pod could get a node. They are found only if it has a minDomains.
		domains []string
	}
	podAffinityFact struct {
		anti bool
		term corev1.PodAffinityTerm
		key  topologyKeyFact
		// searched are the term's namespaces, and nodes those on which it finds a pod. If there are none, pending has
		// the pods that it would find once they run. Failing that, elsewhere has the other namespaces with such pods.
		searched, nodes, pending, elsewhere []string
	}
	topologyKeyFact struct {
		// meant is empty unless key is an alias or a misspelling.
		key, meant string
		alias      bool
		// unsetBy is the pool, if its nodes lack the key.
		unsetBy string
	}
)

// What the pool allows.
type (
	poolLabelFact    struct{ pool, key, value string }
	missingLabelFact struct {
		pool, key string
		// onMetadata is set if the label is on the NodePool itself, and not in its template.
		onMetadata bool
		owner      labelOwner
	}
	requirementFact struct {
		pool        string
		index       int
		operator    corev1.NodeSelectorOperator
		requirement *scheduling.Requirement
	}
	minValuesFact struct {
		pool, key string
		least     int
	}
	taintFact struct {
		pool  string
		taint corev1.Taint
	}
	limitFact struct {
		pool        string
		resource    corev1.ResourceName
		limit, used resource.Quantity
	}
)

// What the class, other pods and EC2 allow.
type (
	subnetsFact struct {
		class string
		zones []string
	}
	amiFact struct {
		class string
		// architectures are those of the suitable types, once they are known. example is one of the types, if others
		// of its architecture do have an AMI.
		architectures []string
		example       string
	}
	avoidersFact struct {
		// pods are given as namespace/name.
		pods, domains []string
		key           string
	}
	domainFact struct {
		domain *scheduling.Requirement
		pools  []string
	}
	obstacleFact struct {
		obstacle Obstacle
		// These describe the offerings that it blocks, once the suitable ones are known.
		types, zones, capacityTypes, subnets []string
	}
)

// Where a node's room goes.
type (
	// A roomFact is that a node must not run out of a resource which the pod does not request.
	roomFact struct{ resource corev1.ResourceName }
	// A settingFact is one of the class's kubelet settings.
	settingFact struct {
		class string
		path  []string
		value string
		takes resource.Quantity
	}
	diskFact struct {
		class string
		size  resource.Quantity
	}
	daemonFact struct {
		daemonShare
		resource corev1.ResourceName
	}
	// A shortfallFact compares the pod with the roomiest type that is otherwise suitable.
	shortfallFact struct {
		pool, instanceType string
		resource           corev1.ResourceName
		// known is unset for a resource that Karpenter expects on no type.
		known bool
		// From nominal to room, each is what is left after the VM, the kubelet and DaemonSets have had their part.
		need, nominal, capacity, allocatable, room resource.Quantity
		daemons                                    []daemonShare
		// settings are those that take enough to matter.
		settings []settingFact
		// otherType has otherAccelerator, and not the one that the pod requests.
		otherType        string
		otherAccelerator corev1.ResourceName
	}
)
