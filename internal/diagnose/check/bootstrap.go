package check

import (
	"fmt"
	"regexp"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
)

const Bootstrap Code = "Bootstrap"

var bootstrapRule = rule{class: bootstrapCalls, docs: docs{Bootstrap: "User data starts the kubelet itself, or calls a script that the image lacks"}}

// commandStart is what may come before a command on its line: an operator, a keyword, sudo, a shell, or variables.
const commandStart = `(^|[;&|(]|^\s*- )\s*((then|else|do|if|exec|time|sudo|env|source|\.|(/usr)?(/bin/)?(ba)?sh|-\w+|\w+=\S*)\s+)*["']?`

var (
	bootstrapScript = regexp.MustCompile(commandStart + `/etc/eks/bootstrap\.sh\b`)
	nodeadmInit     = regexp.MustCompile(commandStart + `(/\S*/)?nodeadm init\b`)
	// With no source named, nodeadm reads the whole user data, Karpenter's part included.
	nodeadmOwnConfig = regexp.MustCompile(nodeadmInit.String() + `.*file:`)
	windowsBootstrap = regexp.MustCompile(`(?i)^\s*&\s*(\$EKSBootstrapScriptFile|.*Start-EKSBootstrap\.ps1)`)

	testsForBootstrap = regexp.MustCompile(`-[efx] +["']?/etc/eks/bootstrap\.sh["']? *(\]|&&|;)`)
	hereDocument      = regexp.MustCompile(`(^|[^<])<<-?\s*["']?([A-Za-z_]\w*)(["'\s]|$)`)
)

// bootstrapCalls finds scripts that join the cluster themselves, where Karpenter does that after them or the image cannot.
func bootstrapCalls(p *classPass) []Finding {
	data := p.userData
	if !p.readableUserData() || len(wrongForm(data, p.family)) > 0 {
		return nil
	}
	const early = "Line %d of spec.userData runs %s before Karpenter's own call, so the kubelet starts without the pool's labels and taints."
	const leaveIt = "Remove the call, and put labels and taints in the NodePool and settings in spec.kubelet. To start the kubelet yourself, use amiFamily: Custom."
	switch p.family {
	case awsv1.AMIFamilyBottlerocket: // it runs no script
	case awsv1.AMIFamilyCustom:
		image := imageFamilyOf(p.class)
		if line := firstCall(data, bootstrapScript); line > 0 && image == awsv1.AMIFamilyAL2023 && len(wrongFormForImage(data, image)) == 0 {
			return userDataFinding(Note, Bootstrap, fmt.Sprintf("Line %d of spec.userData calls bootstrap.sh, which fails on the class's AL2023 image.", line),
				"Join the cluster with a NodeConfig instead.")
		}
	case awsv1.AMIFamilyAL2:
		if line := firstCall(data, bootstrapScript); line > 0 {
			return userDataFinding(Note, Bootstrap, fmt.Sprintf(early, line, "bootstrap.sh"), leaveIt)
		}
		if line := firstCall(data, nodeadmInit); line > 0 {
			return userDataFinding(Note, Bootstrap, fmt.Sprintf("Line %d of spec.userData runs nodeadm, which AL2 images do not have.", line), leaveIt)
		}
	case awsv1.AMIFamilyAL2023:
		if line := firstCall(data, bootstrapScript); line > 0 && !testsForBootstrap.MatchString(data) {
			return userDataFinding(Error, Bootstrap,
				fmt.Sprintf("Line %d of spec.userData calls bootstrap.sh, which AL2023 has replaced with nodeadm. The call fails, and its arguments have no effect.", line), leaveIt)
		}
		if line := firstCall(data, nodeadmOwnConfig); line > 0 {
			return userDataFinding(Note, Bootstrap, fmt.Sprintf(early, line, "nodeadm init with a file of its own"), leaveIt)
		}
	default:
		if line := firstCall(data, windowsBootstrap); line > 0 {
			return userDataFinding(Note, Bootstrap, fmt.Sprintf(early, line, "Start-EKSBootstrap.ps1"), leaveIt)
		}
	}
	return nil
}

// firstCall returns the number of the first line that runs a command, or 0. It passes over comments and here-documents,
// and reads continued lines as one, so that a script which only edits or mentions the command is not taken to run it.
func firstCall(data string, command *regexp.Regexp) int {
	var statement, documentEnd string
	start := 0
	for i, line := range strings.Split(data, "\n") {
		line = strings.TrimSpace(line)
		if documentEnd != "" || strings.HasPrefix(line, "#") {
			if line == documentEnd {
				documentEnd = ""
			}
			continue
		}
		if statement == "" {
			start = i + 1
		}
		part, continues := strings.CutSuffix(line, `\`)
		if statement += part + " "; continues {
			continue
		}
		if command.MatchString(statement) {
			return start
		}
		if opening := hereDocument.FindStringSubmatch(statement); opening != nil {
			documentEnd = opening[2]
		}
		statement = ""
	}
	return 0
}
