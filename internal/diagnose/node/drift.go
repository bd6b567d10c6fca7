package node

import (
	"context"
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	"github.com/plumbline/plumbline/internal/nodetemplate"
)

const (
	takeBack = "To keep the node, take the change back."
	newNodes = "Nodes launched since the change then drift in their turn."
)

// Drift says why a claim has drifted: first for the reason that Karpenter recorded, and then for any other that holds.
// pool and class may be nil.
func Drift(ctx context.Context, oracle *drift.Oracle, pool *karpv1.NodePool, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim) []Reason {
	marked := drift.Recorded(claim)
	if marked == "" {
		return nil
	}
	var findings []drift.Finding
	if pool != nil {
		// With an error it still returns what it found, and Karpenter's own reason covers the rest.
		findings, _ = oracle.Today(ctx, pool, class, claim)
	}
	first, others := lo.FilterReject(findings, func(f drift.Finding, _ int) bool { return f.Cause == marked })
	reasons := lo.Map(append(first, others...), func(f drift.Finding, _ int) Reason { return DriftReason(f, pool, class, claim) })
	if len(first) > 0 {
		return reasons
	}
	unseen := Reason{Cause: Cause(marked), Source: OfClaim(claim, "status.conditions[Drifted]"),
		Message: fmt.Sprintf("Karpenter marked the claim with %s, which the pool and the class do not show now.", marked)}
	if marked == disruption.InstanceTypeNotFound {
		unseen.Message = fmt.Sprintf("Karpenter no longer finds %s on offer as %s in %s.",
			claim.Labels[corev1.LabelInstanceTypeStable], claim.Labels[karpv1.CapacityTypeLabelKey], claim.Labels[corev1.LabelTopologyZone])
	}
	return append([]Reason{unseen}, reasons...)
}

// DriftReason words one cause of a claim's drift. The pool's causes need no class, and the class's no pool.
func DriftReason(f drift.Finding, pool *karpv1.NodePool, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim) Reason {
	reason := describeDrift(f, pool, class, claim)
	reason.Cause = Cause(f.Cause)
	return reason
}

func describeDrift(f drift.Finding, pool *karpv1.NodePool, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim) Reason {
	selection := func(field, message string, ids []string) Reason {
		return Reason{Source: ofClass(class, field), Fix: "To keep the node, select that again.",
			Message: fmt.Sprintf("%s %s of EC2NodeClass %s now selects %s.", message, field, class.Name, lo.CoalesceOrEmpty(Some(ids), "none"))}
	}
	switch f.Cause {
	case drift.PoolHash:
		return templateDrift(pool, claim)
	case drift.Requirements:
		return requirementDrift(pool, claim, f.Label)
	case drift.ClassHash:
		return classDrift(class, claim)
	case drift.Image:
		return imageDrift(class, claim)
	case drift.MaxAge:
		return Reason{Source: OfPool(pool, "metadata.annotations["+apis.MaxAgeAnnotation+"]"), Fix: "To keep the node, raise that age.",
			Message: fmt.Sprintf("The node is older than %s, the %s of NodePool %s.", pool.Annotations[apis.MaxAgeAnnotation], apis.MaxAgeAnnotation, pool.Name)}
	case drift.Subnet:
		if reason, found := zoneLeftOut(class, claim); found {
			return reason
		}
		return selection("spec.subnetSelectorTerms", fmt.Sprintf("The node's subnet, in %s, is no longer selected:", claim.Labels[corev1.LabelTopologyZone]),
			lo.Map(class.Status.Subnets, func(s awsv1.Subnet, _ int) string { return s.ID + " (" + s.Zone + ")" }))
	case drift.SecurityGroups:
		return selection("spec.securityGroupSelectorTerms", "The instance has another set of security groups:",
			lo.Map(class.Status.SecurityGroups, func(g awsv1.SecurityGroup, _ int) string { return g.ID }))
	case drift.Reservation:
		return selection("spec.capacityReservationSelectorTerms", fmt.Sprintf("The node's reservation, %s, is no longer selected:", claim.Labels[awsv1.LabelCapacityReservationID]),
			lo.Map(class.Status.CapacityReservations, func(r awsv1.CapacityReservation, _ int) string { return r.ID }))
	}
	return Reason{Source: OfClaim(claim, ""), Message: fmt.Sprintf("Karpenter finds %s.", f.Cause)}
}

// zoneLeftOut is for a node whose subnet the class's annotation keeps out, whatever its terms select.
func zoneLeftOut(class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim) (Reason, bool) {
	kept, id, zone := apis.SplitZoneIDs(class.Annotations[apis.ZoneIDsAnnotation]), claim.Labels[awsv1.LabelTopologyZoneID], claim.Labels[corev1.LabelTopologyZone]
	// A class that still has a subnet of a zone that is not listed does not heed the annotation.
	heeded := len(kept) > 0 && lo.EveryBy(class.Status.Subnets, func(s awsv1.Subnet) bool { return slices.Contains(kept, s.ZoneID) })
	return Reason{Source: ofClass(class, "metadata.annotations["+apis.ZoneIDsAnnotation+"]"), Fix: fmt.Sprintf("To keep the node, add %s to the annotation.", id),
		Message: fmt.Sprintf("The node is in %s (%s), and the annotation %s of EC2NodeClass %s keeps only %s.", zone, id, apis.ZoneIDsAnnotation, class.Name, Some(kept)),
	}, heeded && id != "" && !slices.Contains(kept, id)
}

func ofClass(class *awsv1.EC2NodeClass, field string) diagnose.Source {
	return diagnose.Source{Kind: "EC2NodeClass", Name: class.Name, Field: field}
}

func changedIn(source diagnose.Source, fields []string) Reason {
	source.Field = fields[0]
	return Reason{Source: source, Fix: takeBack, Cost: newNodes, Message: fmt.Sprintf("%s changed in %s.", source.Object, strings.Join(fields, ", "))}
}

func templateDrift(pool *karpv1.NodePool, claim *karpv1.NodeClaim) Reason {
	if fields := nodetemplate.ChangedFields(pool, claim); len(fields) > 0 {
		return changedIn(OfPool(pool, ""), fields)
	}
	return Reason{Source: OfPool(pool, "spec.template"), Fix: takeBack, Cost: newNodes, Message: fmt.Sprintf(
		"NodePool %s changed in spec.template, in a way that the claim does not show: an annotation was removed, or an empty field is written differently.", pool.Name)}
}

func requirementDrift(pool *karpv1.NodePool, claim *karpv1.NodeClaim, label string) Reason {
	requirements := pool.Spec.Template.Spec.Requirements
	// Of several on one key, prefer one that fails alone.
	index, field := -1, "spec.template.spec.requirements"
	for i, r := range requirements {
		alone := scheduling.NewNodeSelectorRequirementsWithMinValues(r)
		if alone.Has(label) && (index < 0 || !scheduling.NewLabelRequirements(claim.Labels).IsCompatible(alone)) {
			index = i
		}
	}
	if index < 0 {
		return Reason{Source: OfPool(pool, field), Fix: takeBack, Message: fmt.Sprintf("%s of NodePool %s no longer admits the node's labels.", field, pool.Name)}
	}
	field = fmt.Sprintf("%s[%d]", field, index)
	return Reason{Source: OfPool(pool, field), Fix: "To keep the node, have the requirement admit it.", Message: fmt.Sprintf("%s of NodePool %s is %s, and the node has %s.",
		field, pool.Name, Requirement(requirements[index]), lo.ValueOr(claim.Labels, label, "no such label"))}
}

// Requirement words one, as in "kubernetes.io/arch In [arm64]".
func Requirement(r karpv1.NodeSelectorRequirementWithMinValues) string {
	return strings.TrimSuffix(fmt.Sprintf("%s %s [%s]", r.Key, r.Operator, Some(r.Values)), " []")
}

func classDrift(class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim) Reason {
	fields, how := changedClassFields(class, claim)
	if i := slices.Index(fields, "spec.amiFamily"); i >= 0 && class.Spec.AMIFamily == nil {
		// The family is in the hash, and comes from the alias.
		fields[i] = "spec.amiSelectorTerms"
	}
	reason := Reason{Source: ofClass(class, "spec"), Fix: takeBack, Cost: newNodes}
	switch {
	case how == recorded && len(fields) == 0:
		reason.Fix, reason.Cost = "", ""
		reason.Message = fmt.Sprintf("No field of EC2NodeClass %s shows a change. Its hash also takes in the cluster's CA bundle, so that has most likely been rotated.", class.Name)
	case how == written:
		reason.Message = fmt.Sprintf("EC2NodeClass %s changed, and the claim has no record of what it was. Its writers since the launch own %s: the change is among these, unless a field was removed or the cluster's CA was rotated.",
			class.Name, strings.Join(fields, ", "))
	case how == noEvidence:
		reason.Message = fmt.Sprintf("EC2NodeClass %s changed in its spec, or the cluster's CA was rotated. The claim has no record of what the class was, so the field is not known.", class.Name)
	default:
		return changedIn(reason.Source, fields)
	}
	return reason
}

func imageDrift(class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim) Reason {
	labels, successor := scheduling.NewLabelRequirements(claim.Labels), "none for this instance type"
	if i := slices.IndexFunc(class.Status.AMIs, func(image awsv1.AMI) bool {
		return labels.IsCompatible(scheduling.NewNodeSelectorRequirements(image.Requirements...), scheduling.AllowUndefinedWellKnownLabels)
	}); i >= 0 {
		successor = strings.TrimSuffix(fmt.Sprintf("%s (%s)", class.Status.AMIs[i].ID, class.Status.AMIs[i].Name), " ()")
	}
	return Reason{Source: ofClass(class, "spec.amiSelectorTerms"), Fix: "To keep the node, pin the class to the old image.", Cost: "The fixes in the new image wait. " + newNodes,
		Message: fmt.Sprintf("The node runs the image %s, and spec.amiSelectorTerms of EC2NodeClass %s now selects %s.", claim.Status.ImageID, class.Name, successor)}
}

// Sentences joins the messages of reasons.
func Sentences(reasons []Reason) string {
	return strings.Join(lo.Map(reasons, func(r Reason, _ int) string { return r.Message }), " ")
}
