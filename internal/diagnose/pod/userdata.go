package pod

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/pelletier/go-toml/v2"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/upstream"
)

// A userDataFact is user data that Karpenter cannot merge with its own. It holds none of the text, which may be secret.
type userDataFact struct {
	class, family string
	// line is zero if it is not known.
	line int
	// folded is set if lines seem to have been joined.
	folded bool
}

var joinedLines = regexp.MustCompile(`(?m)^\s*(\[[^\]\n]+\] +\S+ *=|MIME-Version: \S+ +Content-Type:)`)

// userDataFault has Karpenter's own code render the class's user data, as it must for each launch.
func (p *pool) userDataFault() *userDataFact {
	if p.class == nil || lo.FromPtr(p.class.Spec.UserData) == "" {
		return nil
	}
	family := amifamily.GetAMIFamily(p.class.AMIFamily(), &amifamily.Options{ClusterCIDR: new("10.100.0.0/16")})
	_, err := upstream.RenderUserData(quiet(context.Background()), family, p.class.Spec.UserData)
	if err == nil {
		return nil
	}
	f := &userDataFact{class: p.class.Name, family: p.class.AMIFamily(), folded: joinedLines.MatchString(*p.class.Spec.UserData)}
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		f.line, _ = syntax.Position()
	}
	return f
}

// UserDataFault tells whether Karpenter fails on a class's user data, and all else that an explanation says of that.
func UserDataFault(class *awsv1.EC2NodeClass) (line int, folded, faulty bool) {
	fault := (&pool{class: class}).userDataFault()
	return lo.FromPtr(fault).line, lo.FromPtr(fault).folded, fault != nil
}

// The kubelet's settings that make a node smaller than Karpenter expects, in both spellings.
var (
	settingsOfPods = []string{"maxPods", "max-pods"}
	settingsOfRoom = []string{"kubeReserved", "kube-reserved", "systemReserved", "system-reserved", "evictionHard", "eviction-hard"}
)

// SettingsOfSize are the words that an explanation looks for in user data, beside the keys of labels and taints.
func SettingsOfSize() []string { return slices.Concat(settingsOfPods, settingsOfRoom) }

func (f *userDataFact) explanation(p *pool) Explanation {
	statement := fmt.Sprintf("the userData of EC2NodeClass %s is not %s", f.class,
		lo.Ternary(f.family == awsv1.AMIFamilyBottlerocket, "valid TOML for Bottlerocket's settings", "a valid MIME archive"))
	if f.line > 0 {
		statement += fmt.Sprintf(" (line %d)", f.line)
	}
	advice := "Correct the class's userData."
	if f.folded {
		advice = `Write "userData: |" in the class, not "userData: >", which joins the lines.`
	}
	return Explanation{Cause: CauseUserData, NodePool: p.Name, Waiting: WaitingWillNotHelp,
		Summary:  fmt.Sprintf("%s, so NodePool %s can launch nothing.", statement, p.Name),
		Conflict: []Constraint{newConstraint(p.classObject(), "spec.userData", statement)},
		Fixes:    []diagnose.Fix{{Text: advice, Rehashes: new(p.classObject())}}}
}
