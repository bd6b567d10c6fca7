package apis

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/plumbline/plumbline/internal/text"
)

// Checks says in one line what each check finds, by the check's name. docs/checks.md has the details.
var Checks = map[string]string{
	"Annotation":               "One of Plumbline's annotations has a wrong key, value or place",
	"Bootstrap":                "User data starts the kubelet itself, or calls a script that the image lacks",
	"Budget":                   "A disruption budget does not do what it seems to",
	"DeadValue":                "A value in a requirement can never match",
	"Duplicate":                "A file has two objects of one kind and name",
	"ImageFamily":              "An image is not of the class's AMI family",
	"Invalid":                  "The API server or Karpenter rejects the object",
	"LabelNarrows":             "A template label takes away what a requirement allows",
	"Limit":                    "A limit has no effect, or leaves room for no node",
	"MalformedID":              "An ID has other text around it",
	"Misplaced":                "Labels, taints or annotations are where Karpenter does not look",
	"MisspelledKey":            "A requirement's key nearly matches a well-known one",
	"NoImage":                  "The class has no image for any instance type that the pool allows",
	"NoInstanceType":           "A pool's requirements leave no instance type",
	"NodeClassRef":             "A pool refers to no EC2NodeClass",
	"NodeDiverged":             "A node lacks a label or taint that its pool declares",
	"NotChecked":               "A template, a patch or a special file could not be checked",
	"RetiredAPI":               "The kind or apiVersion is from before Karpenter v1",
	"SettingDiscarded":         "Karpenter overwrites or drops a setting in the user data",
	"StandIn":                  "A stand-in in user data will not be replaced",
	"StorageTopology":          "A StorageClass names zones in a way that the EBS driver cannot use",
	"Syntax":                   "A Karpenter manifest is not valid YAML or JSON",
	"TaintsDiscarded":          "Karpenter replaces the taints that the user data sets",
	"TermMatchesNothing":       "A selector term finds nothing",
	"UnexpandedVariable":       "Fields were skipped because they hold a placeholder",
	"UnknownField":             "A field is not in the CRD",
	"UnregisteredTaintEffect":  "The taint karpenter.sh/unregistered has an effect with which it is never removed",
	"UnregisteredTaintMissing": "Custom user data does not mention the taint karpenter.sh/unregistered",
	"UserDataFormat":           "User data is not in a form that the AMI family reads",
	"UserDataSyntax":           "A NodeConfig or Bottlerocket's settings do not parse",
	"ZoneConflict":             "A pool's zone and zone ID requirements leave no zone",
	"ZoneValue":                "A zone name is given as an ID, or an ID as a name",
	"ZoneWithoutSubnet":        "A pool allows a zone where its class has no subnet",
}

// ParseChecks reads the names of checks, in any case, separated by commas or spaces. It returns those that it knows
// even if the error names one that it does not.
func ParseChecks(value string) (names []string, err error) {
	known := slices.Sorted(maps.Keys(Checks))
	for _, word := range strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		switch nearest := text.Nearest(word, known); {
		case strings.EqualFold(nearest, word):
			names = append(names, nearest)
		case nearest != "":
			err = fmt.Errorf("no check is named %s; the nearest is %s", text.Quote(word), nearest)
		default:
			err = fmt.Errorf("no check is named %s; a name stands in brackets after each finding", text.Quote(word))
		}
	}
	return names, err
}
