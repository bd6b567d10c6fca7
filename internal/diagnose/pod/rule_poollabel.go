package pod

import (
	"context"
	"fmt"
	"regexp"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const kindPoolLabel kind = "poolLabel"

var poolLabelRule = rule{
	kind: kindPoolLabel, side: sideOffered, step: stepPool, cost: costOfChange, constraints: (*problem).labelConstraints, detail: (*problem).noSuchNode,
}

func (p *problem) labelConstraints(context.Context) (cs constraints) {
	for _, key := range sortedKeys(p.pool.Spec.Template.Labels) {
		cs = append(cs, p.labelConstraint(key, p.pool.Spec.Template.Labels[key]))
	}
	for _, key := range p.neededCustomLabels() {
		if !p.pool.offers.Has(key) {
			cs = append(cs, p.missingLabelConstraint(key))
		}
	}
	return cs
}

const labelsField = "spec.template.metadata.labels"

// labelConstraint has no remedy: other pods rely on the label.
func (p *problem) labelConstraint(key, value string) *constraint {
	r := in(key, value)
	return (&constraint{
		object: p.pool.object(), field: labelsField + "[" + key + "]",
		fact: poolLabelFact{p.pool.Name, key, value},
		impose: func(t *trial) {
			t.closed.Insert(r.Key)
			t.require(r.NodeSelectorRequirement())
		},
	}).onLabel(r)
}

type poolLabelFact struct{ pool, key, value string }

func (f poolLabelFact) statement(zoneMap) string {
	return fmt.Sprintf("NodePool %s labels its nodes %s=%s", f.pool, f.key, f.value)
}

func (p *problem) missingLabelConstraint(key string) *constraint {
	c := &constraint{impose: func(t *trial) { t.closed.Insert(key) }}
	c.object, c.field, c.fact = p.pool.object(), labelsField, missingLabelFact{pool: p.pool.Name, key: key, owner: ownerOfLabel(key)}
	label := func(value string) map[string]func(*karpv1.NodePool) {
		return p.editPool(func(np *karpv1.NodePool) {
			np.Spec.Template.Labels = lo.Assign(np.Spec.Template.Labels, map[string]string{key: value})
		})
	}
	if value, misplaced := p.pool.Labels[key]; misplaced && p.wants.Get(key).Has(value) {
		c.field, c.fact = "metadata.labels["+key+"]", missingLabelFact{pool: p.pool.Name, key: key, onMetadata: true}
		c.remedies = func(*solution) []remedy {
			return []remedy{{text: "Move the label to " + labelsField + ".", likely: true, pools: label(value)}}
		}
		return c
	}
	// A label that only a volume needs is its driver's.
	if !p.wants.Has(key) || ownerOfLabel(key).name != "" {
		return c
	}
	c.remedies = func(s *solution) []remedy {
		value := lo.FirstOr(s.values(key), "true")
		if p.meantKey(key) != "" || p.meantValue(key, value) != "" {
			return nil
		}
		r := remedy{text: fmt.Sprintf("Add %s: %s to NodePool %s's %s.", key, value, p.pool.Name, labelsField), pools: label(value)}
		// Among several pools, a label that none has is more likely that of a pool which is missing.
		if len(p.pools) > 1 && p.aim() == 0 {
			r.givesUp, r.needsOwnPool = spills, true
		}
		return []remedy{r}
	}
	return c
}

type missingLabelFact struct {
	pool, key string
	// onMetadata is set if the label is on the NodePool itself, and not in its template.
	onMetadata bool
	owner      labelOwner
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

// A labelOwner is whoever sets a label that is not a pool's to set. A pool that faked it would promise hardware, a
// driver or a node group that is not there.
type labelOwner struct {
	keys *regexp.Regexp
	name string
	// instead is Karpenter's label for the same purpose.
	instead string
}

var labelOwners = []labelOwner{
	{regexp.MustCompile(`(^|\.)csi\.[^/]*/`), "a CSI driver", corev1.LabelTopologyZone},
	{regexp.MustCompile(`^(nvidia\.com|(beta\.)?amd\.com)/`), "a GPU plugin", awsv1.LabelInstanceGPUName},
	{regexp.MustCompile(`(^|\.)feature\.node\.kubernetes\.io/`), "Node Feature Discovery", ""},
	{regexp.MustCompile(`^vpc\.amazonaws\.com/`), "the VPC CNI", ""},
	{regexp.MustCompile(`^eks\.amazonaws\.com/capacityType$`), "EKS, on its own nodes,", karpv1.CapacityTypeLabelKey},
	{regexp.MustCompile(`^(eks\.amazonaws\.com|alpha\.eksctl\.io)/`), "EKS, on its own nodes,", karpv1.NodePoolLabelKey},
}

func ownerOfLabel(key string) labelOwner {
	return lo.FindOrElse(labelOwners, labelOwner{}, func(o labelOwner) bool { return o.keys.MatchString(key) })
}
