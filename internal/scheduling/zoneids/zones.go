// Package zoneids shows Karpenter's scheduler a cluster in which every rule about an AZ ID is a rule about the zone's
// name. The scheduler treats the two labels as unrelated, so one spelling is what makes them agree.
// To "respell" an object is to rewrite its rules in that way. It changes copies only.
// See designs/zone-id-scheduling.md.
package zoneids

import (
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/zones"
)

const (
	nameKey = corev1.LabelTopologyZone
	// noZone stands in for an empty list of values, which is invalid, and to upstream means that the key is absent.
	noZone = "none"
)

var idKey = awsv1.LabelTopologyZoneID

// labelling is a node's two zone labels, either of which may be empty.
type labelling struct{ name, id string }

// Nodes is what respelling needs to know of a cluster's nodes.
type Nodes struct {
	labellings sets.Set[labelling]
	// withoutID are the nodes that have a zone name and no AZ ID.
	withoutID sets.Set[string]
}

// Survey summarises nodes.
func Survey(nodes []corev1.Node) Nodes {
	survey := Nodes{sets.New[labelling](), sets.New[string]()}
	for i := range nodes {
		labels := nodes[i].Labels
		// Until a node registers, the scheduler goes by its claim's labels.
		if labels[karpv1.NodePoolLabelKey] != "" && labels[karpv1.NodeRegisteredLabelKey] != "true" {
			continue
		}
		survey.labellings.Insert(labelling{labels[nameKey], labels[idKey]})
		if labels[nameKey] != "" && labels[idKey] == "" {
			survey.withoutID.Insert(nodes[i].Name)
		}
	}
	return survey
}

// Zones respells the objects of one cluster at one moment.
type Zones struct {
	ids zones.Map
	// reachable are the zones in which each EC2NodeClass has a subnet.
	reachable map[string]sets.Set[string]
	// unreachable are zones that a pool names, but in which no node is or can be.
	unreachable []string
	withoutID   sets.Set[string]
	// nameless is set if some node has no zone name. mislabelled is set if some node has another zone's ID.
	nameless, mislabelled bool
	// allNames and allIDs are the values that any node has or can have.
	allNames, allIDs []string
}

// New combines the IDs known from EC2, by zone name, with what the cluster's objects show.
func New(known zones.Map, classes []awsv1.EC2NodeClass, pools []karpv1.NodePool, nodes Nodes) *Zones {
	z := &Zones{ids: lo.Assign(known), reachable: map[string]sets.Set[string]{}, withoutID: nodes.withoutID}
	// The stored status is there at once after a restart, before anything has been described.
	for i := range classes {
		z.reachable[classes[i].Name] = sets.New[string]()
		for _, subnet := range classes[i].Status.Subnets {
			z.reachable[classes[i].Name].Insert(subnet.Zone)
			z.ids.Learn(subnet.Zone, subnet.ZoneID)
		}
	}
	real, ids := sets.New[string](), sets.New[string]()
	for node := range nodes.labellings {
		z.ids.Learn(node.name, node.id)
		z.nameless = z.nameless || node.name == ""
		z.mislabelled = z.mislabelled || node.id != "" && node.name != "" && z.ids.Name(node.id) != node.name
		real.Insert(node.name)
		ids.Insert(node.id)
	}
	z.allNames = sets.List(real.Clone().Insert(lo.Keys(z.ids)...).Delete(""))
	z.allIDs = sets.List(ids.Insert(lo.Values(z.ids)...).Delete(""))
	named := sets.New[string]()
	for i := range pools {
		real = real.Union(z.reachable[apis.ClassName(&pools[i])])
		named.Insert(namedZones(&pools[i])...)
	}
	z.unreachable = sets.List(named.Difference(real))
	return z
}

// interchangeable reports whether every node's two labels imply each other. If not, a zone name alone could make a
// node look suitable that kube-scheduler, which reads the real pod, would refuse.
func (z *Zones) interchangeable() bool { return len(z.withoutID) == 0 && !z.nameless && !z.mislabelled }

// namesOf maps IDs to names, leaving out those that it does not know.
func (z *Zones) namesOf(ids []string) []string {
	return lo.FilterMap(ids, func(id string, _ int) (string, bool) { return z.ids.Name(id), z.ids.Name(id) != "" })
}

// requirement returns the requirements that stand for one on the AZ ID.
//
// Where some node lacks a label, they list the values that are allowed. Upstream takes Exists and NotIn together to
// mean NotIn alone, and once it has put a pod with NotIn on a node without the key, it lets any value in after it.
func (z *Zones) requirement(byID corev1.NodeSelectorRequirement) []corev1.NodeSelectorRequirement {
	byName := corev1.NodeSelectorRequirement{Key: nameKey, Operator: byID.Operator, Values: z.namesOf(byID.Values)}
	switch {
	case byID.Operator != corev1.NodeSelectorOpExists && len(byName.Values) == 0:
		return []corev1.NodeSelectorRequirement{byID}
	case z.interchangeable():
		return []corev1.NodeSelectorRequirement{byName}
	case byID.Operator == corev1.NodeSelectorOpIn:
		return []corev1.NodeSelectorRequirement{byID, byName}
	case byID.Operator == corev1.NodeSelectorOpExists:
		return []corev1.NodeSelectorRequirement{anyBut(idKey, z.allIDs), anyBut(nameKey, z.allNames)}
	}
	if z.nameless {
		byName = anyBut(nameKey, z.allNames, byName.Values...)
	}
	if z.mislabelled {
		return []corev1.NodeSelectorRequirement{anyBut(idKey, z.allIDs, byID.Values...), byName}
	}
	return []corev1.NodeSelectorRequirement{byName}
}

func anyBut(key string, all []string, excluded ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: lo.CoalesceSliceOrEmpty(lo.Without(all, excluded...), []string{noZone})}
}
