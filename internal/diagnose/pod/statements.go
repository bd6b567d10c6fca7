package pod

import (
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/text"
)

// cite words constraints for an Explanation.
func (z zoneMap) cite(cs constraints) []Constraint {
	return lo.FlatMap(cs, func(c *constraint, _ int) []Constraint {
		cited := Constraint{Object: c.object, Field: c.field, Statement: c.fact.statement(z)}
		if limit, ok := c.fact.(limitFact); ok {
			cited.Gist = limit.gist()
		}
		return append([]Constraint{cited}, z.citeOrigins(c.origins)...)
	})
}

func (z zoneMap) citeOrigins(origins []origin) []Constraint {
	return lo.Map(origins, func(o origin, _ int) Constraint { return newConstraint(o.object, o.field, o.fact.statement(z)) })
}

// join lists statements without repeating their subjects.
func (z zoneMap) join(cs constraints) string {
	statements := lo.Map(cs, func(c *constraint, i int) string {
		if i > 0 && c.object == cs[i-1].object {
			switch f := c.fact.(type) {
			case selectorFact:
				if before, ok := cs[i-1].fact.(selectorFact); ok && before.part == f.part {
					return "for " + z.describe(f.requirement)
				}
			case requirementFact:
				return "its " + f.predicate(z)
			}
		}
		return c.fact.statement(z)
	})
	return text.Series(statements, len(statements), "and")
}

func (f selectorFact) statement(z zoneMap) string {
	return fmt.Sprintf("the pod's %s asks for %s", f.part, z.describe(f.requirement))
}

func (f hostPortFact) statement(zoneMap) string {
	return fmt.Sprintf("the pod needs host port %d, which DaemonSet %s/%s holds on the nodes of NodePool %s", f.port, f.holder.Namespace, f.holder.Name, f.pool)
}

func (f volumeFact) statement(z zoneMap) string {
	where := text.Series(lo.Map(f.needs, func(need scheduling.Requirements, _ int) string {
		return text.Series(lo.Map(sortedKeys(need), func(key string, _ int) string { return z.describe(need[key]) }), 3, "and")
	}), 3, "or")
	switch {
	case len(f.needs) == 0:
		return "the pod attaches volume " + f.claim.Name
	case f.claim.Spec.VolumeName != "":
		return fmt.Sprintf("volume %s is in %s", f.claim.Name, where)
	}
	return fmt.Sprintf("StorageClass %s can create volume %s only in %s", lo.FromPtr(f.claim.Spec.StorageClassName), f.claim.Name, where)
}

func (f spreadFact) statement(zoneMap) string {
	statement := fmt.Sprintf("the pod must spread over %s with maxSkew %d", noun(f.spread.TopologyKey), f.spread.MaxSkew)
	if f.spread.MinDomains != nil {
		statement += fmt.Sprintf(" and minDomains %d", *f.spread.MinDomains)
	}
	if f.tooFewDomains() {
		statement += fmt.Sprintf(", and can get nodes only in %s", text.Series(f.domains, 4, "and"))
	}
	return statement + f.key.note()
}

func (f topologyKeyFact) note() string {
	switch {
	case f.alias:
		return ", and Karpenter does not translate that old key when it is a topologyKey"
	case f.unsetBy != "":
		return fmt.Sprintf(", and NodePool %s does not set the label %s", f.unsetBy, f.key)
	}
	return ""
}

// part is the name of the field.
func (f podAffinityFact) part() string { return lo.Ternary(f.anti, "podAntiAffinity", "podAffinity") }

func (f podAffinityFact) statement(zoneMap) string {
	demand := fmt.Sprintf(lo.Ternary(f.anti, "rules out each %s that runs", "needs a %s that already runs"), noun(f.term.TopologyKey))
	statement := fmt.Sprintf("the pod's %s %s a pod with %s", f.part(), demand, metav1.FormatLabelSelector(f.term.LabelSelector))
	switch {
	case len(f.elsewhere) > 0:
		statement += fmt.Sprintf(", and searches only the namespace %s, while such pods run in %s", text.Series(f.searched, 2, "and"), text.Series(f.elsewhere, 2, "and"))
	case len(f.pending) > 0:
		statement += fmt.Sprintf(", and %s is itself pending", f.pending[0])
	case len(f.nodes) > 0 && f.term.TopologyKey == corev1.LabelHostname:
		statement += fmt.Sprintf(", which no new node does, and it does not fit on %s", text.Series(f.nodes, 1, "or"))
	}
	return statement + f.key.note()
}

func (f poolLabelFact) statement(zoneMap) string {
	return fmt.Sprintf("NodePool %s labels its nodes %s=%s", f.pool, f.key, f.value)
}

func (f missingLabelFact) statement(zoneMap) string {
	if f.onMetadata {
		return fmt.Sprintf("NodePool %s has that label in its own metadata.labels, which never reach a node", f.pool)
	}
	if f.owner.name != "" {
		return fmt.Sprintf("%s sets the label %s, so Karpenter expects it on no node of NodePool %s", f.owner.name, f.key, f.pool)
	}
	return fmt.Sprintf("NodePool %s does not give its nodes the label %s", f.pool, f.key)
}

func (f requirementFact) statement(z zoneMap) string {
	return fmt.Sprintf("NodePool %s's %s", f.pool, f.predicate(z))
}

func (f requirementFact) predicate(z zoneMap) string {
	return fmt.Sprintf("requirements[%d] allows %s%s", f.index, lo.Ternary(f.operator == corev1.NodeSelectorOpNotIn, "", "only "), z.describe(f.requirement))
}

func (f minValuesFact) statement(zoneMap) string {
	return fmt.Sprintf("NodePool %s needs a choice of %d values of %s (minValues)", f.pool, f.least, noun(f.key))
}

func (f taintFact) statement(zoneMap) string {
	return fmt.Sprintf("NodePool %s has the taint %s, which the pod does not tolerate", f.pool, f.taint.ToString())
}

func (f limitFact) statement(zoneMap) string {
	return fmt.Sprintf("%s with %s in use", f.gist(), amount(f.resource, f.used))
}

func (f limitFact) gist() string {
	return fmt.Sprintf("NodePool %s has a %s limit of %s", f.pool, f.resource, amount(f.resource, f.limit))
}

func (f subnetsFact) statement(z zoneMap) string {
	return fmt.Sprintf("EC2NodeClass %s has subnets only in %s", f.class, z.values(corev1.LabelTopologyZone, f.zones, "and"))
}

func (f amiFact) statement(zoneMap) string {
	return fmt.Sprintf("EC2NodeClass %s selects no AMI for %s", f.class, f.types())
}

func (f amiFact) types() string {
	switch {
	case len(f.architectures) == 0:
		return suitableTypes
	case f.example != "":
		return text.Series(f.architectures, 2, "or") + " types such as " + f.example
	}
	return "architecture " + text.Series(f.architectures, 2, "or")
}

func (f avoidersFact) statement(zoneMap) string {
	return fmt.Sprintf("the podAntiAffinity of %s keeps this pod out of %s %s", text.Series(f.pods, 1, "and"), noun(f.key), text.Series(f.domains, 4, "and"))
}

func (f domainFact) statement(z zoneMap) string {
	return fmt.Sprintf("%s counts as a domain because of %s %s", z.describe(f.domain), plural(len(f.pools), "NodePool"), text.Series(f.pools, 2, "and"))
}

const suitableTypes = "the suitable types"

func (f obstacleFact) statement(z zoneMap) string { return f.obstacle.statement(f.offerings(z)) }

func (f obstacleFact) offerings(z zoneMap) string {
	if len(f.types) == 0 {
		return suitableTypes
	}
	where := text.Series(f.zones, 3, "or")
	if len(f.zones) == 1 {
		where = z.values(corev1.LabelTopologyZone, f.zones, "or")
	}
	if f.obstacle.meaning().cause == CauseSubnetFull {
		return fmt.Sprintf("a node in %s, in %s", text.Series(f.subnets, 3, "or"), where)
	}
	types := text.Series(f.types, 3, "or")
	if len(f.types) > 3 {
		types = fmt.Sprintf("nodes of %d suitable types", len(f.types))
	}
	return fmt.Sprintf("%s %s in %s", text.Series(f.capacityTypes, 3, "or"), types, where)
}

func (o Obstacle) statement(offerings string) string {
	statement := fmt.Sprintf(o.meaning().statement, offerings)
	if o.Code != "" {
		statement += " (" + o.Code + ")"
	}
	return statement
}
