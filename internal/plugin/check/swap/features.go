package swap

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/zones"
)

// This file has what one controller reads and the other does not, where that is more than drift.

// halfEdited finds nodes whose claim has taken an edit in place, and which have not. They would not drift, but stay without it.
func (d direction) halfEdited(subjects []nodetemplate.Subject) []string {
	counts := lo.CountValues(lo.FilterMap(subjects, func(s nodetemplate.Subject, _ int) (string, bool) {
		if !d.from.TemplateSync || s.Node == nil || !s.Claim.DeletionTimestamp.IsZero() {
			return "", false
		}
		_, behind := nodetemplate.CatchUp(s.Claim, s.Node)
		return s.Pool.Name, behind || nodetemplate.Cordoned(s.Node)
	}))
	return lo.Map(slices.Sorted(maps.Keys(counts)), func(pool string, _ int) string {
		return fmt.Sprintf("An in-place edit of NodePool %s has yet to reach %s, which the official controller would leave without it or cordoned. Wait, and check again.", pool, text.Count(counts[pool], "node"))
	})
}

// regainedZones finds classes that plumbline/zone-ids alone keeps out of some zone.
func (d direction) regainedZones(fleet snapshot.Fleet) []string {
	return lo.FilterMap(fleet.Classes, func(class *awsv1.EC2NodeClass, _ int) (string, bool) {
		if !d.from.ZoneIDTopology || !lo.HasKey(class.Annotations, apis.ZoneIDsAnnotation) || listsEverySubnet(class) {
			return "", false
		}
		free := lo.FilterMap(fleet.PoolsOf(class), func(pool *karpv1.NodePool, _ int) (string, bool) {
			return pool.Name, !confined(pool, zones.OfClass(class))
		})
		return fmt.Sprintf("The official controller ignores %s on EC2NodeClass %s, so %s could launch in the zones that it leaves out. Select the class's subnets by ID first, or limit the pools' zones.",
			apis.ZoneIDsAnnotation, class.Name, strings.Join(free, ", ")), len(free) > 0
	})
}

func listsEverySubnet(class *awsv1.EC2NodeClass) bool {
	return lo.EveryBy(class.Spec.SubnetSelectorTerms, func(term awsv1.SubnetSelectorTerm) bool {
		return slices.ContainsFunc(class.Status.Subnets, func(subnet awsv1.Subnet) bool { return subnet.ID == term.ID })
	})
}

// confined tells whether the pool's own requirements keep it to the zones.
func confined(pool *karpv1.NodePool, to zones.Map) bool {
	requirements := apis.Requirements(pool)
	within := func(key string, values []string) bool {
		return requirements.Get(key).Operator() == corev1.NodeSelectorOpIn && lo.Every(values, requirements.Get(key).Values())
	}
	return within(corev1.LabelTopologyZone, lo.Keys(to)) || within(awsv1.LabelTopologyZoneID, lo.Values(to))
}

func (d direction) suppressedTaints(fleet snapshot.Fleet) []string {
	return lo.FilterMap(fleet.Pools, func(pool *karpv1.NodePool, _ int) (string, bool) {
		class := fleet.ClassOf(pool)
		if class == nil || d.from.TemplateSync == d.to.TemplateSync {
			return "", false
		}
		// User data that cannot be read goes through both controllers unchanged.
		taints, _ := nodetemplate.SuppressedTaints(class, pool)
		names := strings.Join(lo.Map(taints, func(t corev1.Taint, _ int) string { return t.ToString() }), ", ")
		if d.from.TemplateSync {
			return fmt.Sprintf("Under the official image, new nodes of NodePool %s would lose the taints %s: the user data of EC2NodeClass %s passes its own --register-with-taints. Add them to that flag first.",
				pool.Name, names, class.Name), len(taints) > 0
		}
		return fmt.Sprintf("New nodes of NodePool %s would gain the taints %s, which --register-with-taints in the user data of EC2NodeClass %s suppresses today. Make sure that its pods tolerate them.",
			pool.Name, names, class.Name), len(taints) > 0
	})
}

// underStock is what becomes of each placeholder in Custom user data when nothing replaces it.
var underStock = []struct {
	placeholder string
	replacedBy  func(settings.Gates) bool
	effect      string
}{
	{apis.ZoneIDStandIn, func(g settings.Gates) bool { return g.ZoneIDAtBoot }, "a node boots with that text in place of its AZ ID, until registration corrects the label"},
	{apis.LabelsStandIn, func(g settings.Gates) bool { return g.TemplateSync }, "a node boots with that label, and gets its pool's at registration"},
	{apis.TaintsStandIn, func(g settings.Gates) bool { return g.TemplateSync }, "a node boots with that taint, and gets its pool's in its place at registration"},
}

func (d direction) notes(fleet snapshot.Fleet) []string {
	var notes []string
	for _, pool := range fleet.Pools {
		mode, _ := apis.SyncModeOf(pool)
		switch {
		case mode != apis.Report && d.from.TemplateSync:
			notes = append(notes, fmt.Sprintf("The official controller ignores %s: %s on NodePool %s. It repairs no node, and replaces nodes for any later edit of the template.", apis.TemplateSyncAnnotation, mode, pool.Name))
		case mode != apis.Report && d.to.TemplateSync:
			notes = append(notes, fmt.Sprintf("%s: %s on NodePool %s would take effect.", apis.TemplateSyncAnnotation, mode, pool.Name))
		}
	}
	for _, class := range fleet.Classes {
		notes = append(notes, d.classNotes(class)...)
	}
	return notes
}

// stockReach is about how many candidates the official controller judges before its pass runs out of time.
const stockReach = 100

// consolidationNotes warns of the nodes that a pass would reach for the first time.
func (d direction) consolidationNotes(fleet snapshot.Fleet) []string {
	consolidating := lo.SliceToMap(fleet.Pools, func(pool *karpv1.NodePool) (string, bool) {
		policy := pool.Spec.Disruption
		return pool.Name, pool.Spec.Replicas == nil && policy.ConsolidateAfter.Duration != nil && policy.ConsolidationPolicy != karpv1.ConsolidationPolicyWhenEmpty
	})
	candidates := lo.CountBy(fleet.Nodes, func(node *corev1.Node) bool { return consolidating[node.Labels[karpv1.NodePoolLabelKey]] })
	if !d.to.ConsolidationFastPath || candidates <= stockReach {
		return nil
	}
	return []string{fmt.Sprintf("%d nodes are in pools that consolidate. The official controller may run out of time after about %d, and Plumbline judges them all, "+
		"so it may remove or replace nodes that have stayed until now, within the pools' budgets. To see which, run: kubectl plumbline why nodes. "+
		"To keep today's pace, set %s to ConsolidationFastPath=false.", candidates, stockReach, settings.GatesVariable)}
}

func (d direction) classNotes(class *awsv1.EC2NodeClass) []string {
	var notes []string
	if value, annotated := class.Annotations[apis.ZoneIDsAnnotation]; annotated && d.to.ZoneIDTopology {
		if ids, err := apis.ParseZoneIDs(value, zones.OfClass(class)); err != nil {
			notes = append(notes, fmt.Sprintf("%s on EC2NodeClass %s would be rejected: %v.", apis.ZoneIDsAnnotation, class.Name, err))
		} else {
			notes = append(notes, fmt.Sprintf("%s would take effect, and keep EC2NodeClass %s to %s.", apis.ZoneIDsAnnotation, class.Name, strings.Join(ids, ", ")))
		}
	}
	for _, s := range underStock {
		switch {
		case !strings.Contains(lo.FromPtr(class.Spec.UserData), s.placeholder) || class.AMIFamily() != awsv1.AMIFamilyCustom:
		case s.replacedBy(d.from):
			notes = append(notes, fmt.Sprintf("The official controller does not replace %s in the user data of EC2NodeClass %s: %s.", s.placeholder, class.Name, s.effect))
		case s.replacedBy(d.to):
			notes = append(notes, fmt.Sprintf("%s in the user data of EC2NodeClass %s would be replaced for new nodes.", s.placeholder, class.Name))
		}
	}
	return notes
}
