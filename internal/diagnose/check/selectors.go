package check

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	MalformedID        Code = "MalformedID"
	TermMatchesNothing Code = "TermMatchesNothing"
)

var selectorRule = rule{class: selectorTerms, docs: docs{
	MalformedID:        "An ID has other text around it",
	TermMatchesNothing: "A selector term finds nothing",
}}

// Selector is a list of selector terms in an EC2NodeClass's spec.
type Selector string

// The lists that are checked.
const (
	Subnets        Selector = "subnetSelectorTerms"
	SecurityGroups Selector = "securityGroupSelectorTerms"
	AMIs           Selector = "amiSelectorTerms"
)

// Probe asks EC2 whether one term matches anything. It is called only when the class's status cannot tell.
type Probe func(selector Selector, index int) (matches, known bool)

type term struct {
	id, name    string
	description string
}

// selection is one list of terms beside what the status says that it found.
type selection struct {
	selector       Selector
	noun, idPrefix string
	condition      string
	notFound       string // the condition's reason when nothing matched
	terms          []term
	ids, names     []string
	// complete says that the status lists everything that matched.
	complete bool
	// filtered says that the status can be empty although a term matched.
	filtered bool
}

func selections(class *awsv1.EC2NodeClass) []selection {
	spec, found := class.Spec, class.Status
	// The annotation narrows the subnets after they are selected, so the status may leave out some that match.
	narrowed := class.Annotations[apis.ZoneIDsAnnotation] != ""
	return []selection{{
		selector: Subnets, noun: "subnet", idPrefix: "subnet-",
		condition: awsv1.ConditionTypeSubnetsReady, notFound: "SubnetsNotFound", complete: !narrowed, filtered: narrowed,
		terms: lo.Map(spec.SubnetSelectorTerms, func(t awsv1.SubnetSelectorTerm, _ int) term {
			return term{id: t.ID, description: describe(t.Tags, "id", t.ID)}
		}),
		ids: lo.Map(found.Subnets, func(s awsv1.Subnet, _ int) string { return s.ID }),
	}, {
		selector: SecurityGroups, noun: "security group", idPrefix: "sg-",
		condition: awsv1.ConditionTypeSecurityGroupsReady, notFound: "SecurityGroupsNotFound", complete: true,
		terms: lo.Map(spec.SecurityGroupSelectorTerms, func(t awsv1.SecurityGroupSelectorTerm, _ int) term {
			return term{id: t.ID, name: t.Name, description: describe(t.Tags, "id", t.ID, "name", t.Name)}
		}),
		ids:   lo.Map(found.SecurityGroups, func(s awsv1.SecurityGroup, _ int) string { return s.ID }),
		names: lo.Map(found.SecurityGroups, func(s awsv1.SecurityGroup, _ int) string { return s.Name }),
	}, {
		// The status keeps only the newest AMI for each kind of machine, so absence from it proves nothing.
		selector: AMIs, noun: "AMI", idPrefix: "ami-",
		condition: awsv1.ConditionTypeAMIsReady, notFound: "AMINotFound",
		terms: lo.Map(spec.AMISelectorTerms, func(t awsv1.AMISelectorTerm, _ int) term {
			return term{id: t.ID, description: describe(t.Tags, "alias", t.Alias, "id", t.ID, "name", t.Name, "owner", t.Owner, "ssmParameter", t.SSMParameter)}
		}),
		ids: lo.Map(found.AMIs, func(a awsv1.AMI, _ int) string { return a.ID }),
	}}
}

// describe words a term from its tags and from pairs of a field's name and value.
func describe(tags map[string]string, fields ...string) string {
	var parts []string
	for pair := range slices.Chunk(fields, 2) {
		if pair[1] != "" {
			parts = append(parts, pair[0]+" "+text.Quote(pair[1]))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		parts = append(parts, "tag "+text.Quote(key+"="+tags[key]))
	}
	return list(parts)
}

func selectorTerms(p *classPass) []Finding {
	var findings []Finding
	for _, s := range selections(p.class) {
		ready := currentCondition(p.class, s.condition)
		for i, t := range s.terms {
			field := fmt.Sprintf("spec.%s[%d]", s.selector, i)
			if fix := s.idFix(t.id); fix != "" {
				findings = append(findings, Finding{
					Severity: Error, Code: MalformedID, Field: field + ".id",
					Problem: fmt.Sprintf("%s.id is %s, which matches no %s.", field, text.Quote(t.id), s.noun), Fix: fix,
					Patch: s.idPatch(field, t.id),
				})
			} else if ready != nil && s.matchesNothing(i, ready, p.probe) {
				findings = append(findings, Finding{
					Severity: Error, Code: TermMatchesNothing, Field: field,
					Problem: fmt.Sprintf("%s (%s) matches no %s.", field, t.description, s.noun),
					Fix:     fmt.Sprintf("Correct the term or remove it; the %s must be in the cluster's region and visible to its account.", s.noun),
				})
			}
		}
	}
	return append(findings, aliasVersions(p.class)...)
}

// aliasVersions finds versions that no release has. In a cluster, the class's status says the same.
func aliasVersions(class *awsv1.EC2NodeClass) []Finding {
	if currentCondition(class, awsv1.ConditionTypeAMIsReady) != nil {
		return nil
	}
	return lo.FilterMap(class.Spec.AMISelectorTerms, func(t awsv1.AMISelectorTerm, index int) (Finding, bool) {
		field, published := fmt.Sprintf("spec.%s[%d].alias", AMIs, index), aliased(t.Alias)
		_, version, _ := strings.Cut(t.Alias, "@")
		return Finding{
			Severity: Error, Code: TermMatchesNothing, Field: field,
			Problem: fmt.Sprintf("%s is %s, and no release of %s has a version of that form.", field, text.Quote(t.Alias), published.family),
			Fix:     fmt.Sprintf("After the @, write latest or a release such as %s.", lo.Ternary(published.version == datedVersion, "v20250123", "v1.32.0")),
		}, published.version != nil && version != awsv1.AliasVersionLatest && !published.version.MatchString(version)
	})
}

func (s selection) matchesNothing(index int, ready *status.Condition, probe Probe) bool {
	if matches, known := s.matchesByStatus(s.terms[index], ready); known {
		return !matches
	}
	if probe == nil {
		return false
	}
	matches, known := probe(s.selector, index)
	return known && !matches
}

func (s selection) matchesByStatus(t term, ready *status.Condition) (matches, known bool) {
	switch {
	case ready.IsFalse():
		// Under any other reason, the condition already says what is wrong.
		return ready.Reason != s.notFound, !s.filtered
	case len(s.terms) == 1, slices.Contains(s.ids, t.id), t.name != "" && slices.Contains(s.names, t.name):
		return true, true
	}
	exact := t.id != "" && !strings.ContainsAny(t.id, wildcards) || t.name != "" && !strings.ContainsAny(t.name, wildcards)
	return false, exact && s.complete
}

// wildcards are special in the values of EC2 filters, which is how upstream passes every term.
const wildcards = `*?\`

var idSuffix = regexp.MustCompile(`^[0-9a-z*?]+$`)

// idFix says how to mend an ID, or returns "" for a well-formed one. The CRD's patterns are not anchored, so they
// accept anything that contains an ID.
func (s selection) idFix(id string) string {
	wellFormed := func(id string) bool {
		suffix, ok := strings.CutPrefix(id, s.idPrefix)
		return ok && idSuffix.MatchString(suffix)
	}
	inside := s.idsIn(id)
	switch {
	case id == "" || wellFormed(id):
		return ""
	case len(inside) > 1:
		return "Give each ID a term of its own: " + list(inside) + "."
	case wellFormed(strings.TrimLeft(id, " ")):
		return "Remove the leading space."
	case wellFormed(strings.TrimRight(id, " ")):
		return "Remove the trailing space."
	case len(inside) == 1:
		return "Write the ID and nothing else: " + inside[0] + "."
	}
	return "Write an ID that starts with " + s.idPrefix + "."
}

func (s selection) idsIn(value string) []string {
	return regexp.MustCompile(s.idPrefix+`[0-9a-z]+`).FindAllString(value, -1)
}

// idPatch leaves the first ID in the term at field, and gives each further one a new term.
func (s selection) idPatch(field, value string) string {
	ids := s.idsIn(value)
	if len(ids) == 0 {
		return ""
	}
	operations := []operation{set(field+".id", ids[0])}
	for _, id := range ids[1:] {
		operations = append(operations, set("spec."+string(s.selector)+"[-]", map[string]string{"id": id}))
	}
	return patch(operations...)
}
