// Package filecheck checks manifests with no cluster: against upstream's CRD schemas, and then with internal/diagnose/check.
package filecheck

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

type pool struct {
	*object
	typed *karpv1.NodePool
}

type class struct {
	*object
	typed *awsv1.EC2NodeClass
	pools []*karpv1.NodePool
}

// Run checks the input as a whole, so that a pool in one file meets its class in another, and fills in the report in
// order of file and line. recorded says that the catalogue may lack newer instance types.
func Run(ctx context.Context, input manifest.Input, catalog *instancetypes.Provider, recorded bool, report *findings.Report) {
	objects := lo.Map(input.Objects, func(o manifest.Object, _ int) *object { return newObject(o) })
	for _, unread := range input.Unread {
		if draft := unread.Draft; draft != nil {
			o := newObject(draft.Object)
			o.draft = draft
			objects = append(objects, o)
		}
	}
	report.Objects, report.PassedOver = len(objects), input.PassedOver
	pools, classes := decode(ctx, objects)
	classesByName := lo.GroupBy(classes, func(c *class) string { return c.name })
	classNames := lo.Uniq(lo.FilterMap(objects, func(o *object, _ int) (string, bool) { return o.name, o.kind == nodeClassKind }))
	expected, unused := classesExpected(input, objects, classNames)
	for _, p := range pools {
		if provider := apis.OtherProvider(p.typed); provider != "" {
			report.NotChecked = append(report.NotChecked, findings.OtherPool{Name: p.name, Provider: provider})
			continue
		}
		facts := check.Facts{Recorded: recorded, ClassNames: classNames, ClassesExpected: expected, UnusedClasses: unused, AllInstanceTypes: catalog.Anywhere(ctx, nil)}
		facts.InstanceTypes = facts.AllInstanceTypes
		if owner := classOf(p, classesByName); owner != nil {
			owner.pools = append(owner.pools, p.typed)
			if types := catalog.Anywhere(ctx, owner.typed); types != nil {
				facts.Class, facts.InstanceTypes = owner.typed, types
			}
		}
		p.add(check.NodePool(ctx, p.typed, facts))
	}
	for _, cl := range classes {
		cl.add(lo.Reject(check.NodeClass(cl.typed, cl.pools, nil), func(f check.Finding, _ int) bool {
			// There the CRD has judged it already.
			return line.From(ctx).TypedKubelet && f.Code == check.Invalid && f.Field == "spec.kubelet"
		}))
	}
	noteDuplicates(objects)

	reportUnparsed(input, report)
	for _, o := range append(objects, lo.Map(input.StorageClasses, checkStorageClass)...) {
		o.addTo(report)
	}
	slices.SortStableFunc(report.Findings, func(a, b findings.Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
}

func reportUnparsed(input manifest.Input, report *findings.Report) {
	for _, broken := range input.Broken {
		report.Add(findings.Finding{File: broken.File, Line: broken.Line, Finding: check.Finding{
			Severity: check.Error, Code: check.Syntax,
			Problem: fmt.Sprintf("This is not valid YAML or JSON: %s.", broken.Cause), Fix: "Correct the syntax at or just above this line.",
		}}, nil)
	}
	for _, unread := range input.Unread {
		if unread.Draft != nil {
			continue
		}
		report.Add(findings.Finding{File: unread.File, Line: unread.Line, Finding: check.Finding{
			Severity: check.Note, Code: check.NotChecked, Problem: "This was not checked. " + unread.Reason, Fix: unread.Fix,
		}}, nil)
	}
}

func decode(ctx context.Context, objects []*object) (pools []pool, classes []*class) {
	for _, o := range objects {
		if !o.validate(ctx) {
			continue
		}
		if typed := new(karpv1.NodePool); o.kind == nodePoolKind && o.decode(typed) {
			pools = append(pools, pool{o, typed})
		}
		if typed := new(awsv1.EC2NodeClass); o.kind == nodeClassKind && o.decode(typed) {
			if family := o.root.Field("spec", "amiFamily"); o.skipped(family) {
				typed.Spec.AMIFamily = new("") // it would override the alias, so the family is unknown
			}
			typed.Name = o.name
			classes = append(classes, &class{object: o, typed: typed})
		}
	}
	return pools, classes
}

// classesExpected reports whether a pool's class should be among names, which it need not be if some class has a name
// that could not be read. unused are the classes that no pool names.
func classesExpected(input manifest.Input, objects []*object, names []string) (expected bool, unused []string) {
	hidden := len(input.Broken) > 0 || slices.ContainsFunc(input.Unread, func(u manifest.Unread) bool { return u.Draft == nil })
	unnamed := slices.ContainsFunc(names, func(name string) bool {
		return name == "" || manifest.HasPlaceholder(name) || wordPlaceholder.MatchString(name)
	})
	used := lo.Map(objects, func(o *object, _ int) string {
		return o.root.Field("spec", "template", "spec", "nodeClassRef", "name").Text()
	})
	if !slices.ContainsFunc(used, manifest.HasPlaceholder) {
		unused = lo.Without(names, used...)
	}
	return len(names) > 0 && !hidden && !unnamed, unused
}

// classOf prefers a class in the pool's own file, and then in its folder, since the input may hold several clusters.
func classOf(p pool, byName map[string][]*class) *class {
	named := byName[p.root.Field("spec", "template", "spec", "nodeClassRef", "name").Text()]
	for _, place := range []func(file string) string{filepath.Dir, filepath.Clean} {
		if near := lo.Filter(named, func(c *class, _ int) bool { return place(c.file) == place(p.file) }); len(near) > 0 {
			named = near
		}
	}
	if len(named) != 1 {
		return nil
	}
	return named[0]
}

// noteDuplicates looks only within a file. Two files may be for two clusters, and so may a stream of rendered ones.
func noteDuplicates(objects []*object) {
	first := map[[3]string]*object{}
	for _, o := range objects {
		if o.draft != nil && o.draft.Tool != manifest.Templating {
			continue // the tool may choose between the two
		}
		key := [3]string{o.file, o.kind, o.name}
		if earlier := first[key]; earlier == nil {
			first[key] = o
		} else if o.name != "" && !manifest.HasPlaceholder(o.name) {
			o.findings = append(o.findings, check.Finding{
				Severity: check.Note, Code: check.Duplicate, Field: "metadata.name",
				Problem: fmt.Sprintf("The %s at line %d has the same name, so in one cluster this one overwrites it.", o.kind, earlier.root.Line),
				Fix:     "Rename or remove one of them.",
			})
		}
	}
}

// checkStorageClass leaves a malformed class alone, since it is not Karpenter's.
func checkStorageClass(source manifest.Object, _ int) *object {
	o := newObject(source)
	var typed storagev1.StorageClass
	if runtime.DefaultUnstructuredConverter.FromUnstructured(source.Content(), &typed) == nil {
		o.findings = check.StorageClass(&typed, nil)
	}
	return o
}
