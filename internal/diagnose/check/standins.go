package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/text"
)

var (
	standIns = []string{apis.LabelsStandIn, apis.TaintsStandIn, apis.ZoneIDStandIn}
	// standInNames gives each stand-in by the letters that follow "plumbline" in it.
	standInNames = map[string]string{"labels": apis.LabelsStandIn, "taints": apis.TaintsStandIn, "zoneid": apis.ZoneIDStandIn}

	// wholeStandIn does not match inside a longer key or value.
	wholeStandIn = regexp.MustCompile(`(^|[^\w./-]|:-)(` + regexp.QuoteMeta(apis.LabelsStandIn) + `|` + regexp.QuoteMeta(apis.TaintsStandIn) + `)\b|` + apis.ZoneIDStandIn)
	wrongFlag    = regexp.MustCompile(`--node-labels[= ]\S*` + regexp.QuoteMeta(apis.TaintsStandIn) + `|--register-with-taints[= ]\S*` + regexp.QuoteMeta(apis.LabelsStandIn))
	pathOrURL    = regexp.MustCompile(`(^|[\s"'=>])(\w+:/)?/\S*`)
	letters      = regexp.MustCompile(`[A-Za-z]+`)

	wrongEffect = regexp.MustCompile(regexp.QuoteMeta(karpv1.UnregisteredTaintKey) + `(=[\w.-]*)?:(Prefer)?NoSchedule`)
)

// codeLines returns the lines of user data, with those that are comments left empty.
func codeLines(data string) []string {
	return strings.Split(commentLine.ReplaceAllString(data, ""), "\n")
}

func standInsOutsideCustom(data, family string) []Finding {
	for i, line := range codeLines(data) {
		if standIn, found := lo.Find(standIns, func(standIn string) bool { return strings.Contains(line, standIn) }); found {
			return userDataFinding(Error, StandIn,
				fmt.Sprintf("Line %d of spec.userData has the stand-in %s, which is replaced only in the Custom family. In %s it reaches the node as it is.", i+1, standIn, family),
				"Remove it: in this family, nodes get their labels, taints and AZ ID without it.")
		}
	}
	return nil
}

func misspelledStandIns(data string) []Finding {
	var findings []Finding
	for i, line := range codeLines(data) {
		if wrongFlag.MatchString(line) {
			findings = append(findings, userDataFinding(Error, StandIn, fmt.Sprintf("Line %d of spec.userData has a stand-in under the wrong flag, so the kubelet will not start.", i+1),
				fmt.Sprintf("Write --node-labels=%s and --register-with-taints=%s.", apis.LabelsStandIn, apis.TaintsStandIn))...)
		}
		for _, meant := range nearStandIns(line) {
			findings = append(findings, userDataFinding(Error, StandIn, fmt.Sprintf("Line %d of spec.userData nearly has the stand-in %s, and only that exact text is replaced.", i+1, meant),
				fmt.Sprintf("Write %s, in one piece.", meant))...)
		}
	}
	return findings
}

// nearStandIns returns the stand-ins that a line has with a typing error.
func nearStandIns(line string) []string {
	var meant []string
	line = pathOrURL.ReplaceAllString(wholeStandIn.ReplaceAllString(line, " "), " ")
	words := append(letters.FindAllString(strings.ToLower(line), -1), "", "")
	for i, word := range words[:len(words)-2] {
		rest, ours := strings.CutPrefix(word, ourDomain)
		if !ours && text.Nearest(word, []string{ourDomain}) == "" {
			continue
		}
		after := lo.Ternary(ours && len(rest) > 1, []string{rest, words[i+1]}, words[i+1:])
		if len(after) > 2 && slices.Contains([]string{"io", "sh", "dev", "com"}, after[0]) {
			after = after[1:]
		}
		names := lo.Keys(standInNames)
		if name := lo.CoalesceOrEmpty(text.Nearest(after[0], names), text.Nearest(after[0]+after[1], names)); name != "" {
			meant = append(meant, standInNames[name])
		} else if i > 0 && words[i-1] == "unregistered" {
			meant = append(meant, apis.TaintsStandIn)
		}
	}
	return lo.Uniq(meant)
}

// unregisteredTaint judges how Custom user data registers its node.
func unregisteredTaint(data string) []Finding {
	lines := codeLines(data)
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
func declaredUnregistered(spec karpv1.NodeClaimTemplateSpec) []Finding {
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
