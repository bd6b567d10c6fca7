package check

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/hbollon/go-edlib"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/text"
)

const MisspelledKey Code = "MisspelledKey"

var misspelledKeyRule = rule{pool: misspelledKeys, docs: docs{MisspelledKey: "A requirement's key nearly matches a well-known one"}}

var (
	// No user owns these domains, so a well-known name under the wrong one of them is a mistake and not a custom label.
	platformDomain = regexp.MustCompile(`(^|\.)(kubernetes\.io|k8s\.io|k8s\.aws|amazonaws\.com)$|^karpenter\.`)

	// Managed node groups set this one, and people copy it to Karpenter's nodes on purpose.
	deliberateKeys = sets.New("eks.amazonaws.com/capacityType")

	synonyms = map[string]string{"architecture": "arch", "availabilityzone": "zone", "az": "zone", "availabilityzoneid": "zoneid", "azid": "zoneid"}
)

func misspelledKeys(p *poolPass) []Finding {
	var findings []Finding
	for i, c := range p.pool.Spec.Template.Spec.Requirements {
		field := requirementField(i)
		if karpv1.WellKnownLabels.Has(c.Key) || karpv1.NormalizedLabels[c.Key] != "" || deliberateKeys.Has(c.Key) {
			continue
		}
		if meant, severity := nearestWellKnown(c.Key); meant != "" {
			findings = append(findings, Finding{
				Severity: severity, Code: MisspelledKey, Field: field + ".key",
				Problem: fmt.Sprintf("%s has the key %s, which Karpenter takes for a custom label: it restricts nothing, and nodes get a made-up value.", field, c.Key),
				Fix:     fmt.Sprintf("Write %s, if that is what was meant.", meant),
				Patch:   patch(set(field+".key", meant)),
			})
		}
	}
	return findings
}

// nearestWellKnown returns the well-known key that key was probably meant to be, if any. A bare name such as "zone"
// is only a note, since it is also a natural custom label.
func nearestWellKnown(key string) (meant string, severity Severity) {
	domain, name := splitKey(key)
	best := 0
	for _, candidate := range sets.List(karpv1.WellKnownLabels) {
		wantDomain, wantName := splitKey(candidate)
		edits := edlib.OSADamerauLevenshteinDistance(name, wantName)
		rank := 100*edits + edlib.OSADamerauLevenshteinDistance(domain, wantDomain)
		if candidate == karpv1.NodePoolLabelKey || meant != "" && rank >= best {
			continue
		}
		switch {
		case domain == "" && edits == 0:
			meant, severity, best = candidate, Note, rank
		case text.Near(name, wantName) && nearDomain(domain, wantDomain):
			meant, severity, best = candidate, Error, rank
		}
	}
	return meant, severity
}

func nearDomain(domain, want string) bool {
	return platformDomain.MatchString(domain) || edlib.OSADamerauLevenshteinDistance(domain, want) <= 2
}

// splitKey returns a key's domain, and its name without case or separators.
func splitKey(key string) (domain, name string) {
	domain, name, found := strings.Cut(strings.ToLower(key), "/")
	if !found {
		domain, name = "", domain
	}
	name = text.Fold(name)
	return domain, cmp.Or(synonyms[name], name)
}
