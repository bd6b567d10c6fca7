package filecheck

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

const kubeletMoved = "Move it: kubelet moved to the EC2NodeClass's spec.kubelet in v1."

var (
	// retiredFields gives what became of the fields from before v1, by the kind that they are written in and by name.
	retiredFields = map[string]map[string]string{
		nodePoolKind: {
			"kubelet":                kubeletMoved,
			"kubeletConfiguration":   kubeletMoved,
			"ttlSecondsAfterEmpty":   "Write spec.disruption.consolidateAfter, as a duration, with consolidationPolicy: WhenEmpty.",
			"ttlSecondsUntilExpired": "Write spec.template.spec.expireAfter, as a duration.",
			"consolidation":          "Write spec.disruption.consolidationPolicy.",
			"providerRef":            "Write spec.template.spec.nodeClassRef, with group, kind and name.",
			"provider":               "Move its settings to an EC2NodeClass, and name that in spec.template.spec.nodeClassRef.",
			"apiVersion":             "In v1, nodeClassRef has group: karpenter.k8s.aws in its place.",
			"resources":              "Remove it. Bound the size of a node with requirements, and the whole pool with spec.limits.",
		},
		nodeClassKind: {
			"kubeletConfiguration":  "Write spec.kubelet.",
			"subnetSelector":        "Write subnetSelectorTerms, a list whose items have tags or an id.",
			"securityGroupSelector": "Write securityGroupSelectorTerms, a list whose items have tags, a name or an id.",
			"amiSelector":           "Write amiSelectorTerms, a list whose items have an alias, tags, a name or an id.",
			"launchTemplate":        "Remove it: Karpenter v1 makes its own launch templates from the class's other fields.",
		},
	}

	// retiredValues gives the same for values, by the end of the field's path and the value.
	retiredValues = map[[2]string]string{
		{"consolidationPolicy", "WhenUnderutilized"}: "Write WhenEmptyOrUnderutilized, its name since v1.",
		{"amiFamily", "Ubuntu"}:                      "Write AL2 or Custom, and select Ubuntu's image in amiSelectorTerms: v1 has no Ubuntu family.",
	}

	// commonNames mean different things in different places, so one that is far from its namesake was not meant for it.
	commonNames = []string{"name", "id", "kind", "group", "key", "value", "values", "operator", "effect", "owner", "enabled", "duration", "spec", "metadata"}

	// kubeletSettings are under spec.kubelet, where the CRD leaves that open.
	kubeletSettings = lo.Map(reflect.VisibleFields(reflect.TypeFor[upstream.KubeletSettings]()), func(f reflect.StructField, _ int) string {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		return "spec.kubelet." + name
	})
)

// fieldsOf returns the paths of a kind's fields, in which [] stands for any item of a list.
func fieldsOf(karpenter line.Line, kind string) []string {
	return slices.Concat(admission.SchemaOf(karpenter, kind).SpecFields(), lo.Ternary(kind == nodeClassKind && !karpenter.TypedKubelet, kubeletSettings, nil))
}

func splitPath(path string) (parent, name string) {
	dot := strings.LastIndex(path, ".")
	return path[:max(dot, 0)], strings.TrimSuffix(path[dot+1:], "[]")
}

// stray is a field that the schema does not have where it was written.
type stray struct {
	// parent is a path as in fieldsOf, and holder is what the manifest has there.
	parent, name string
	holder       *manifest.Node
}

func (o *object) strayAt(path string) stray {
	// A key may hold dots, so its parent is the longest start of the path that exists and has the rest as a key.
	for dot := strings.LastIndex(path, "."); dot > 0; dot = strings.LastIndex(path[:dot], ".") {
		if holder, found := o.root.Find(path[:dot]); found && holder.Fields[path[dot+1:]] != nil {
			return stray{listIndex.ReplaceAllString(path[:dot], "[]"), path[dot+1:], holder}
		}
	}
	return stray{"", path, o.root}
}

// fixForUnknown says where an unknown field belongs, or how it is spelled.
func (o *object) fixForUnknown(path string) string {
	s, own := o.strayAt(path), fieldsOf(o.karpenter, o.kind)
	if fix := retiredFields[o.kind][s.name]; fix != "" {
		return fix
	}
	if o.karpenter != line.Built && slices.Contains(fieldsOf(line.Built, o.kind), s.parent+"."+s.name) {
		return fmt.Sprintf("Karpenter %s does not have it, and %s does. Remove it, or upgrade first.", o.karpenter, line.Built)
	}
	siblings := lo.FilterMap(own, func(known string, _ int) (string, bool) {
		parent, name := splitPath(known)
		return name, parent == s.parent
	})
	if home := s.homeAmong(own, s.name); home != "" {
		return fmt.Sprintf("Move it to %s.", home)
	}
	if sibling := cmp.Or(text.Nearest(s.name, siblings), text.Nearest(s.name+"Terms", siblings)); sibling != "" {
		return fmt.Sprintf("Write %s.", sibling)
	}
	// Keys that lose their indentation leave their map empty.
	for _, name := range lo.Intersect(siblings, []string{"tags", "labels", "annotations", "limits", "kubelet"}) {
		if n := s.holder.Fields[name]; n != nil && n.Value(nil) == nil || name == "tags" && strings.Contains(s.name, "/") {
			return fmt.Sprintf("Indent it under %s.", name)
		}
	}
	return cmp.Or(s.fixElsewhere(o.karpenter, o.kind), fixWithNoGuess(siblings))
}

// fixElsewhere looks for the field in the other kind of a pair, and then for a misspelling of one at another level.
func (s stray) fixElsewhere(karpenter line.Line, kind string) string {
	if other, paired := map[string]string{nodePoolKind: nodeClassKind, nodeClassKind: nodePoolKind}[kind]; paired && !slices.Contains(commonNames, s.name) {
		if home := (stray{}).homeAmong(fieldsOf(karpenter, other), s.name); home != "" && !strings.Contains(s.parent, "[]") {
			return fmt.Sprintf("Move it to the %s's %s.", other, home)
		}
	}
	own := fieldsOf(karpenter, kind)
	meant := text.Nearest(s.name, lo.Map(own, func(known string, _ int) string { return lo.T2(splitPath(known)).B }))
	if home := s.homeAmong(own, meant); home != "" {
		return fmt.Sprintf("Write it as %s.", home)
	}
	return ""
}

func fixWithNoGuess(siblings []string) string {
	if len(siblings) == 0 || len(siblings) > 8 {
		return "Check its spelling and indentation, or remove it."
	}
	return fmt.Sprintf("Check its spelling and indentation, or remove it. The fields here are %s.", strings.Join(siblings, ", "))
}

// homeAmong returns the nearest of the paths that ends in name and that the stray field could be meant for, or "".
func (s stray) homeAmong(paths []string, name string) string {
	homes := lo.Filter(paths, func(path string, _ int) bool {
		parent, last := splitPath(path)
		if last != name || parent == s.parent {
			return false
		}
		// A field of one list's items is no guide to another's: a taint with an operator is not a requirement.
		if list, _, inList := strings.Cut(parent, "[]"); inList && strings.Contains(s.parent, "[]") && !strings.HasPrefix(s.parent, list+"[]") {
			return false
		}
		return !slices.Contains(commonNames, name) || distance(parent, s.parent) == 1
	})
	cost := func(path string) int { return 10*strings.Count(path, "[]") + distance(path, s.parent) }
	if inList := lo.Filter(homes, func(path string, _ int) bool { return strings.Contains(path, "[]") }); strings.Contains(s.parent, "[]") && len(inList) > 0 {
		homes = inList
	}
	slices.SortStableFunc(homes, func(a, b string) int { return cmp.Compare(cost(a), cost(b)) })
	if len(homes) == 0 || len(homes) > 1 && cost(homes[0]) == cost(homes[1]) {
		return ""
	}
	return strings.TrimSuffix(homes[0], "[]")
}

// distance counts the steps up and down from one path to another.
func distance(a, b string) int {
	from, to := lo.Compact(strings.Split(a, ".")), lo.Compact(strings.Split(b, "."))
	for len(from) > 0 && len(to) > 0 && from[0] == to[0] {
		from, to = from[1:], to[1:]
	}
	return len(from) + len(to)
}

// fixForInvalid returns a better fix than "correct it" for a value that the schema refuses, or "".
func (o *object) fixForInvalid(path string, n *manifest.Node) string {
	parent, name := splitPath(path)
	switch {
	case path == "spec.limits.resources":
		return "Move its entries up to spec.limits, as in v1."
	case parent == "spec.limits" && slices.Contains(fieldsOf(o.karpenter, o.kind), "spec."+name):
		return fmt.Sprintf("Move it to spec.%s.", name)
	case strings.HasSuffix(path, "nodeClassRef.group"):
		return "Write karpenter.k8s.aws, with no version."
	case boundValue.MatchString(path) && !n.Private:
		if number := check.WithoutUnit(o.requirementKey(path), n.Text()); number != "" {
			return fmt.Sprintf("Write %q.", number)
		}
	}
	return retiredValues[[2]string{name, n.Text()}]
}
