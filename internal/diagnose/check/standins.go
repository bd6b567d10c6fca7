package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/text"
)

const StandIn Code = "StandIn"

var standInRule = rule{class: checkStandIns, docs: docs{StandIn: "A stand-in in user data will not be replaced"}}

var (
	standIns = []string{apis.LabelsStandIn, apis.TaintsStandIn, apis.ZoneIDStandIn}
	// standInNames gives each stand-in by the letters that follow "plumbline" in it.
	standInNames = map[string]string{"labels": apis.LabelsStandIn, "taints": apis.TaintsStandIn, "zoneid": apis.ZoneIDStandIn}

	// wholeStandIn does not match inside a longer key or value.
	wholeStandIn = regexp.MustCompile(`(^|[^\w./-]|:-)(` + regexp.QuoteMeta(apis.LabelsStandIn) + `|` + regexp.QuoteMeta(apis.TaintsStandIn) + `)\b|` + apis.ZoneIDStandIn)
	wrongFlag    = regexp.MustCompile(`--node-labels[= ]\S*` + regexp.QuoteMeta(apis.TaintsStandIn) + `|--register-with-taints[= ]\S*` + regexp.QuoteMeta(apis.LabelsStandIn))
	pathOrURL    = regexp.MustCompile(`(^|[\s"'=>])(\w+:/)?/\S*`)
	letters      = regexp.MustCompile(`[A-Za-z]+`)
)

// codeLines returns the lines of user data, with those that are comments left empty.
func codeLines(data string) []string {
	return strings.Split(commentLine.ReplaceAllString(data, ""), "\n")
}

func checkStandIns(p *classPass) []Finding {
	switch {
	case !p.readableUserData():
		return nil
	case p.family == awsv1.AMIFamilyCustom:
		return misspelledStandIns(p.userData)
	}
	return standInsOutsideCustom(p.userData, p.family)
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
		if !ours && !text.Near(word, ourDomain) {
			continue
		}
		after := words[i+1:]
		if ours && len(rest) > 1 {
			after = []string{rest, words[i+1]}
		}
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
