package pod

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
)

// Recording says that the instance types were recorded some time ago, so that EC2 may have others by now.
// The zero value knows nothing of those: any name that could be newer than the recording is taken to exist.
type Recording struct {
	// Missing are the types that exist and that the recording lacks, such as m9g.large.
	Missing []string
	// Exact is set if Missing is all of them, so that any other name is a mistake.
	Exact bool
}

// generationsAhead is how far past the recording a generation may be. Beyond that it is a slip, like m55.
const generationsAhead = 5

var (
	typeName = regexp.MustCompile(`^(([a-z]+)(?:-[0-9]+tb)?([0-9]+)[a-z0-9-]*)(?:\.(nano|micro|small|medium|large|[0-9]*xlarge|metal(?:-[0-9]+xl)?))?$`)
	// nameKeys are the labels that follow from a type's name. Nothing else is known of a type that was not recorded.
	nameKeys = []string{corev1.LabelInstanceTypeStable, awsv1.LabelInstanceFamily, awsv1.LabelInstanceCategory, awsv1.LabelInstanceGeneration, awsv1.LabelInstanceSize}
)

// nameLabels are those of a type, a family or a generation. They are nil for a name that EC2 would not give.
type nameLabels map[string]string

func labelsOfName(name string) nameLabels {
	parts := typeName.FindStringSubmatch(name)
	if parts == nil {
		return nil
	}
	labels := nameLabels{awsv1.LabelInstanceFamily: parts[1], awsv1.LabelInstanceCategory: parts[2], awsv1.LabelInstanceGeneration: parts[3]}
	if parts[4] != "" {
		labels[corev1.LabelInstanceTypeStable], labels[awsv1.LabelInstanceSize] = name, parts[4]
	}
	return labels
}

func (l nameLabels) generation() int {
	generation, _ := strconv.Atoi(l[awsv1.LabelInstanceGeneration]) // One that overflows is far too new.
	return generation
}

func (l nameLabels) meets(c *constraint) bool {
	if value, known := l[c.requirement.Key]; known {
		return c.requirement.Has(value)
	}
	return !listsNames(c)
}

func listsNames(c *constraint) bool {
	r := c.requirement
	return r.Operator() == corev1.NodeSelectorOpIn && (r.Key == corev1.LabelInstanceTypeStable || r.Key == awsv1.LabelInstanceFamily)
}

func (cs constraints) onNames() constraints {
	return lo.Filter(cs, func(c *constraint, _ int) bool {
		return c.requirement != nil && slices.Contains(nameKeys, c.requirement.Key)
	})
}

// recordedNames are the types and families of a catalog, and the newest generation of each category.
type recordedNames struct {
	names  map[string]bool
	newest map[string]int
}

func (c *catalog) recorded() *recordedNames {
	if c.names == nil {
		c.names = &recordedNames{map[string]bool{}, map[string]int{}}
		for _, m := range c.machines {
			family, _, _ := strings.Cut(m.Name, ".")
			c.names.names[m.Name], c.names.names[family] = true, true
			if labels := labelsOfName(family); labels != nil {
				category := labels[awsv1.LabelInstanceCategory]
				c.names.newest[category] = max(c.names.newest[category], labels.generation())
			}
		}
	}
	return c.names
}

// mayExist reports whether the value of a label names a type or a family which the catalog lacks only for its age.
func (p *problem) mayExist(key, name string) bool {
	recording := p.cluster.Recording
	labels := labelsOfName(name)
	if recording == nil || labels == nil || labels[key] != name || p.catalog.recorded().names[name] {
		return false
	}
	if recording.Exact {
		return slices.ContainsFunc(recording.Missing, func(missing string) bool { return missing == name || strings.HasPrefix(missing, name+".") })
	}
	newest, known := p.catalog.recorded().newest[labels[awsv1.LabelInstanceCategory]]
	if !known {
		return labels.generation() <= generationsAhead
	}
	// A generation still gains families and sizes after the next has begun: c6in came after c7g.
	return labels.generation() >= newest-1 && labels.generation() <= newest+generationsAhead
}

// unrecorded returns the types that the recording lacks, and that some constraints on names ask for. A range such as
// "after generation 4" asks for them only if it leaves no recorded type, or every pool with one would be in doubt.
func (p *problem) unrecorded(cs constraints) []nameLabels {
	if cs = cs.onNames(); p.cluster.Recording == nil || len(cs) == 0 {
		return nil
	}
	list, listed := lo.Find(cs, listsNames)
	if !listed && slices.ContainsFunc(p.catalog.machines, func(m *machine) bool { return lo.EveryBy(cs, func(c *constraint) bool { return c.admits(m) }) }) {
		return nil
	}
	var found []nameLabels
	switch {
	case p.cluster.Recording.Exact:
		found = lo.Map(p.cluster.Recording.Missing, func(name string, _ int) nameLabels { return labelsOfName(name) })
	case listed:
		// A type says more than its family does.
		list = lo.FindOrElse(cs, list, func(c *constraint) bool { return listsNames(c) && c.requirement.Key == corev1.LabelInstanceTypeStable })
		found = lo.FilterMap(sorted(list.requirement.Values()), func(name string, _ int) (nameLabels, bool) {
			return labelsOfName(name), p.mayExist(list.requirement.Key, name)
		})
	default:
		for category, newest := range p.catalog.recorded().newest {
			for ahead := range generationsAhead {
				found = append(found, nameLabels{awsv1.LabelInstanceCategory: category, awsv1.LabelInstanceGeneration: strconv.Itoa(newest + 1 + ahead)})
			}
		}
	}
	return lo.Filter(found, func(l nameLabels, _ int) bool { return l != nil && lo.EveryBy(cs, l.meets) })
}

// pastRecording is for a pod that no recorded type suits, and that some pool may give a newer one.
func (q *inquiry) pastRecording(ctx context.Context, problems []*problem) (Explanation, bool) {
	if q.cluster.Recording == nil {
		return Explanation{}, false
	}
	for _, p := range problems {
		if q.stopped(ctx) || p.pool.oversized != nil || p.mismatch() > 0 || !p.pool.ready() || !p.load(ctx) {
			continue
		}
		if names := p.constraints.onNames(); len(p.unrecorded(names)) > 0 && p.passes(ctx, p.constraints.without(names...)) {
			return p.undecided(names), true
		}
	}
	return Explanation{}, false
}

func (p *problem) undecided(names constraints) Explanation {
	// One constraint is usually all that reaches past the recording.
	if c, found := lo.Find(names, func(c *constraint) bool { return len(p.unrecorded(constraints{c})) > 0 }); found {
		names = constraints{c}
	}
	return Explanation{Cause: CauseUnknown, Unexamined: true, NodePool: p.pool.Name,
		Summary: fmt.Sprintf("Plumbline cannot tell: %s, which may be met by a type that is newer than its catalogue.", p.zones.join(names)),
		Fixes:   []diagnose.Fix{{Text: "Pass --instance-types <(aws ec2 describe-instance-types --output json)."}}}
}

// clashPastRecording is for a pod and a pool that ask for different types, where those of one were not recorded.
// The search would blame that one alone, for asking for what does not exist.
func (p *problem) clashPastRecording() (Explanation, bool) {
	names := p.constraints.onNames()
	for _, c := range names {
		types := p.unrecorded(constraints{c})
		if len(types) == 0 || slices.Contains(c.admitted, true) {
			continue
		}
		other, found := lo.Find(names, func(other *constraint) bool {
			return !slices.ContainsFunc(types, func(l nameLabels) bool { return l.meets(other) }) && len(p.unrecorded(constraints{c, other})) == 0
		})
		if found {
			f := &finding{conflict: lo.Intersect(constraints{c, other}, names), culprit: other}
			e := Explanation{NodePool: p.pool.Name, Summary: p.statement(f), Conflict: p.zones.cite(f.conflict),
				Fixes: []diagnose.Fix{{Text: "Widen one of the two, so that a type meets both."}}}
			e.Cause, e.Waiting = p.classify(f)
			return e, true
		}
	}
	return Explanation{}, false
}

// findDespiteRecording is find, but takes as met what a type that was not recorded may meet.
func (p *problem) findDespiteRecording(ctx context.Context) *finding {
	for {
		f := p.find(ctx)
		if f == nil {
			return nil
		}
		doubtful := lo.Filter(f.remaining, func(c *constraint, _ int) bool { return len(p.unrecorded(constraints{c})) > 0 })
		if len(p.unrecorded(f.conflict)) > 0 {
			doubtful = f.conflict.onNames()
		}
		if len(doubtful) == 0 {
			return f
		}
		p.assumed, p.constraints, p.lifted = append(p.assumed, doubtful...), p.constraints.without(doubtful...), nil
	}
}
