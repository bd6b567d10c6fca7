package pod

import (
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/text"
)

// This file is about classes whose AMI family or user data does not go with their image.

// A BootFault is what an EC2NodeClass shows of why its instances do not join the cluster.
type BootFault struct {
	// Constraint has the field, and a clause on what is wrong with it.
	Constraint
	Fix diagnose.Fix
	// Certain is unset if an image of the user's own may make up for it.
	Certain bool
}

// BootFaultOf returns the likeliest one, or nil. It never quotes user data.
func BootFaultOf(class *awsv1.EC2NodeClass) *BootFault {
	object := diagnose.Class(class.Name)
	if class.AMIFamily() == awsv1.AMIFamilyCustom && strings.TrimSpace(lo.FromPtr(class.Spec.UserData)) == "" {
		fault := &BootFault{Constraint: newConstraint(object, "spec.amiFamily", fmt.Sprintf(
			"EC2NodeClass %s has amiFamily: Custom and no userData, and Karpenter writes no bootstrap for that family", class.Name))}
		fault.Fix = diagnose.Fix{Text: "Set amiFamily to the family that the image was built from, or write userData that joins the cluster.", Rehashes: &object}
		if family := check.ImageFamilyOf(class); family != "" {
			fault.Certain = true
			fault.Fix = diagnose.Fix{Text: fmt.Sprintf("Set amiFamily: %s, which is the image's, in EC2NodeClass %s, or write userData that joins the cluster.", family, class.Name),
				Patches: []diagnose.Patch{familyPatch(class, family)}}
		}
		fault.Fix.Unrehearsed = notRehearsed(turnsOnBoot)
		return fault
	}
	aboutBoot := []check.Code{check.ImageFamily, check.UserDataFormat, check.UserDataSyntax, check.Bootstrap}
	findings := lo.Filter(check.NodeClass(class, nil, nil), func(f check.Finding, _ int) bool { return slices.Contains(aboutBoot, f.Code) })
	if len(findings) == 0 {
		return nil
	}
	f := lo.FindOrElse(findings, findings[0], func(f check.Finding) bool { return f.Severity == check.Error })
	return &BootFault{Constraint: newConstraint(object, f.Field, fmt.Sprintf("in EC2NodeClass %s, %s", class.Name, strings.TrimSuffix(lowerFirst(f.Problem), "."))),
		Fix: diagnose.Fix{Text: f.Fix, Rehashes: &object, Unrehearsed: notRehearsed(turnsOnBoot)}}
}

func familyPatch(class *awsv1.EC2NodeClass, family string) diagnose.Patch {
	return diagnose.Patch{Object: diagnose.Class(class.Name), Merge: fmt.Appendf(nil, `{"spec":{"amiFamily":%q}}`, family)}
}

// bootFault returns nil for a class from which, as it is now, a node has joined.
func (e *Explainer) bootFault(p *pool) *BootFault {
	if p == nil || p.class == nil {
		return nil
	}
	if fault, known := e.bootFaults[p.class]; known {
		return fault
	}
	var fault *BootFault
	if !slices.ContainsFunc(e.nodes, func(n *state.StateNode) bool {
		owner := e.poolOf(n)
		return n.NodeClaim != nil && n.Node != nil && owner != nil && owner.class == p.class && !e.isOutdated(n)
	}) {
		fault = BootFaultOf(p.class)
	}
	e.bootFaults[p.class] = fault
	return fault
}

// neverJoins is for a pod that Karpenter has a node in mind for, where there is no need to wait and see.
func (q *inquiry) neverJoins(p *pool) (Explanation, bool) {
	if q.since(q.pod.CreationTimestamp) < bindingPatience {
		return Explanation{}, false
	}
	fault := q.bootFault(p)
	if fault == nil || !fault.Certain {
		return Explanation{}, false
	}
	return Explanation{Cause: CauseUserData, NodePool: p.Name, Waiting: WaitingWillNotHelp, Conflict: []Constraint{fault.Constraint}, Fixes: []diagnose.Fix{fault.Fix},
		Summary: fault.Statement + ". Its instances start and never join, and each is replaced after 15 minutes."}, true
}

var familyByBuild = map[string]string{"10.0.17763": awsv1.AMIFamilyWindows2019, "10.0.26100": awsv1.AMIFamilyWindows2025}

// windowsAsLinux is for a Windows pod, and a pool or an image that is meant for it, under a family that Karpenter takes for Linux.
// The search would blame the requirement, which is the one thing that is right.
func (p *problem) windowsAsLinux() (Explanation, bool) {
	class, isWindows := p.pool.class, func(family string) bool { return strings.HasPrefix(family, "Windows") }
	const linux, windows = string(corev1.Linux), string(corev1.Windows)
	if wanted := p.wants.Get(corev1.LabelOSStable); class == nil || isWindows(class.AMIFamily()) || wanted.Has(linux) || !wanted.Has(windows) {
		return Explanation{}, false
	}
	image, offered := check.ImageFamilyOf(class), p.pool.offers.Get(corev1.LabelOSStable)
	if !offered.Has(windows) || offered.Has(linux) && !isWindows(image) {
		return Explanation{}, false
	}
	family := image
	if !isWindows(family) {
		family = lo.ValueOr(familyByBuild, lo.FirstOrEmpty(p.wants.Get(corev1.LabelWindowsBuild).Values()), awsv1.AMIFamilyWindows2022)
	}
	statement := fmt.Sprintf("the pod needs Windows, but EC2NodeClass %s has the AMI family %s, which Karpenter always takes for Linux", class.Name, class.AMIFamily())
	e := Explanation{Cause: CauseAMI, NodePool: p.pool.Name, Waiting: WaitingWillNotHelp, Conflict: []Constraint{newConstraint(p.pool.classObject(), "spec.amiFamily", statement)},
		Summary: fmt.Sprintf("%s. So NodePool %s has no Windows type.", statement, p.pool.Name)}
	shared := slices.ContainsFunc(p.pools, func(other *pool) bool {
		return other != p.pool && other.class == class && other.offers.Get(corev1.LabelOSStable).Has(linux)
	})
	if shared || image != "" && !isWindows(image) {
		return e.offering(Candidate{Corrects: true, Unrehearsed: notRehearsed(turnsOnAWS),
			Text: fmt.Sprintf("Give NodePool %s an EC2NodeClass of its own, with the alias %s@latest.", p.pool.Name, strings.ToLower(family))}), true
	}
	change := fmt.Sprintf("set amiFamily: %s in EC2NodeClass %s, and keep the AMI.", family, class.Name)
	if image == "" {
		change = fmt.Sprintf("set amiFamily: %s, or the image's own version, in EC2NodeClass %s, and keep the AMI.", family, class.Name)
	}
	if lo.FromPtr(class.Spec.UserData) != "" {
		change += " Karpenter then writes the bootstrap call: remove yours."
	}
	return e.offering(Candidate{Corrects: true, Text: text.Capitalize(change), Patches: []diagnose.Patch{familyPatch(class, family)}}), true
}
