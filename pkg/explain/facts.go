package explain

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
		// unsetBy is the pool, if its nodes lack the topology key.
		unsetBy string
	}
	podAffinityFact struct {
		anti bool
		term corev1.PodAffinityTerm
	}
)

// What the pool allows.
type (
	poolLabelFact    struct{ pool, key, value string }
	missingLabelFact struct {
		pool, key string
		// onMetadata is set if the label is on the NodePool itself, and not in its template.
		onMetadata bool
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
