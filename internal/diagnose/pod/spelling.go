package pod

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/hbollon/go-edlib"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/text"
)

// This file tells a mistake from a wish. A mistake is corrected where it was made, and never accommodated elsewhere.

var (
	digits = regexp.MustCompile(`[0-9]+`)
	// otherNames are what other tools call some values.
	otherNames = map[string]string{"x8664": "amd64", "aarch64": "arm64"}
)

// resembles reports whether written is probably a misspelling of meant. Names that differ in a number, or that are
// very short, are taken to be different on purpose.
func resembles(written, meant string) bool {
	a, b := text.Fold(written), text.Fold(meant)
	if a == b || otherNames[a] == b {
		return written != meant
	}
	// The last word of team-a is a name of its own.
	if len(written) == len(meant) && len(written) > 2 && written[:len(written)-1] == meant[:len(meant)-1] && !unicode.IsLetter(rune(written[len(written)-2])) {
		return false
	}
	return slices.Equal(digits.FindAllString(a, -1), digits.FindAllString(b, -1)) && text.Near(a, b)
}

// meantBy returns the known name that written is a misspelling of. It returns "" if written is itself known.
func meantBy(written string, known []string) string {
	if slices.Contains(known, written) {
		return ""
	}
	return lo.MinBy(lo.Filter(sorted(known), func(name string, _ int) bool { return resembles(written, name) }), func(a, b string) bool {
		return edlib.OSADamerauLevenshteinDistance(written, a) < edlib.OSADamerauLevenshteinDistance(written, b)
	})
}

// mostMisspellings bounds the comparisons, which otherwise grow as the product of two lists.
const mostMisspellings = 20

// misspellings returns what the first few unknown values were meant to be, for those that resemble a known one.
func misspellings(values, known []string) map[string]string {
	known = sorted(known)
	found := map[string]string{}
	for _, value := range lo.Slice(lo.Without(sorted(values), known...), 0, mostMisspellings) {
		if meant := meantBy(value, known); meant != "" {
			found[value] = meant
		}
	}
	return found
}

// meantKey returns the label that key is a misspelling of, or "".
func (e *Explainer) meantKey(key string) string {
	known := sets.List(karpv1.WellKnownLabels.Clone().Insert(corev1.LabelHostname))
	// A well-known name is often put under the wrong one of the platform's domains.
	if domain, name, ok := strings.Cut(key, "/"); ok && !slices.Contains(known, key) && platformDomain.MatchString(domain) {
		if meant, found := lo.Find(known, func(k string) bool { return strings.HasSuffix(k, "/"+name) }); found {
			return meant
		}
	}
	for _, p := range e.pools {
		known = append(known, lo.Keys(p.offers)...)
	}
	return meantBy(key, known)
}

var platformDomain = regexp.MustCompile(`(^|\.)(kubernetes\.io|k8s\.io|k8s\.aws|karpenter\.sh)$`)

// meantValue returns the value of a label that value is a misspelling of, or "".
func (p *problem) meantValue(key, value string) string {
	if p.mayExist(key, value) {
		return ""
	}
	return meantBy(value, p.knownValues(key))
}

// knownValues are those against which a label's spelling is checked. Zones that look alike are different zones.
func (p *problem) knownValues(key string) []string {
	if isZoneKey(key) {
		return nil
	}
	known := lo.FlatMap(p.catalog.machines, func(m *machine, _ int) []string { return m.Requirements.Get(key).Values() })
	if !karpv1.WellKnownLabels.Has(key) || key == karpv1.NodePoolLabelKey {
		for _, other := range p.pools {
			if other.oversized == nil {
				known = append(known, other.offers.Get(key).Values()...)
			}
		}
	}
	return known
}

// corrected is the values of a requirement with their misspellings replaced.
type corrected struct {
	// written and meant are the first of them, and values is the whole list afterwards.
	written, meant string
	values         []string
}

func (p *problem) correctValues(r *scheduling.Requirement) (c corrected, found bool) {
	if r.Operator() != corev1.NodeSelectorOpIn {
		return corrected{}, false
	}
	misspelled := misspellings(lo.Reject(r.Values(), func(value string, _ int) bool { return p.mayExist(r.Key, value) }), p.knownValues(r.Key))
	for _, value := range sorted(r.Values()) {
		meant := misspelled[value]
		if meant != "" && c.meant == "" {
			c.written, c.meant = value, meant
		}
		c.values = append(c.values, cmp.Or(meant, value))
	}
	return c, c.meant != ""
}
