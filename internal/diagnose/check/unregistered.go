package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

const (
	UnregisteredTaintEffect  Code = "UnregisteredTaintEffect"
	UnregisteredTaintMissing Code = "UnregisteredTaintMissing"
)

var unregisteredTaintRule = rule{pool: declaredUnregistered, class: unregisteredTaint, docs: docs{
	UnregisteredTaintEffect:  "The taint karpenter.sh/unregistered has an effect with which it is never removed",
	UnregisteredTaintMissing: "Custom user data does not mention the taint karpenter.sh/unregistered",
}}

var wrongEffect = regexp.MustCompile(regexp.QuoteMeta(karpv1.UnregisteredTaintKey) + `(=[\w.-]*)?:(Prefer)?NoSchedule`)

// unregisteredTaint judges how Custom user data registers its node.
func unregisteredTaint(p *classPass) []Finding {
	if p.family != awsv1.AMIFamilyCustom || !p.readableUserData() {
		return nil
	}
	lines := codeLines(p.userData)
	if i := slices.IndexFunc(lines, wrongEffect.MatchString); i >= 0 && len(nearStandIns(lines[i])) == 0 {
		return userDataFinding(Error, UnregisteredTaintEffect,
			fmt.Sprintf("Line %d of spec.userData gives the taint %s an effect other than NoExecute. Karpenter removes only that one, so nodes keep this one for good.", i+1, karpv1.UnregisteredTaintKey),
			"Write NoExecute.")
	}
	if slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, karpv1.UnregisteredTaintKey) }) {
		return nil
	}
	// A note, because the AMI or a script that it fetches may add the taint.
	return userDataFinding(Note, UnregisteredTaintMissing,
		"spec.userData of this Custom class does not mention the taint karpenter.sh/unregistered. Without it, pods can land on a node before its pool's labels and taints do.",
		fmt.Sprintf("Unless the AMI already adds it, start the kubelet with --register-with-taints=%s.", apis.TaintsStandIn))
}

// declaredUnregistered finds the same mistake among a pool's taints.
func declaredUnregistered(p *poolPass) []Finding {
	spec := p.pool.Spec.Template.Spec
	var findings []Finding
	for _, declared := range []lo.Entry[string, []corev1.Taint]{{Key: taintsPath, Value: spec.Taints}, {Key: startupTaintsPath, Value: spec.StartupTaints}} {
		for i, taint := range declared.Value {
			if taint.Key == karpv1.UnregisteredTaintKey && taint.Effect != corev1.TaintEffectNoExecute && taint.Effect != "" {
				field := fmt.Sprintf("%s[%d]", declared.Key, i)
				findings = append(findings, Finding{
					Severity: Error, Code: UnregisteredTaintEffect, Field: field,
					Problem: fmt.Sprintf("%s is %s with the effect %s. Karpenter removes only its own, with NoExecute, so nodes keep this one for good.", field, taint.Key, taint.Effect),
					Fix:     "Remove it: Karpenter adds its own taint by itself.",
					Patch:   patch(set(declared.Key, slices.Delete(slices.Clone(declared.Value), i, i+1))),
				})
			}
		}
	}
	return findings
}
