// Package filecheck checks manifests with no cluster: against upstream's CRD schemas, and then with pkg/check.
package filecheck

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/findings"
	"github.com/plumbline/plumbline/internal/manifest"
	"github.com/plumbline/plumbline/internal/offline"
	"github.com/plumbline/plumbline/pkg/check"
)

// The codes that only files can have.
const (
	RetiredAPI         check.Code = "RetiredAPI"
	Syntax             check.Code = "Syntax"
	UnexpandedVariable check.Code = "UnexpandedVariable"
	UnknownField       check.Code = "UnknownField"
)

func syntaxFinding(broken manifest.Broken) findings.Finding {
	fix := "Correct the syntax at or just above this line."
	if broken.Templated {
		fix = "If this is a template, render it first: helm template ... | kubectl plumbline check -f -"
	}
	return findings.Finding{File: broken.File, Line: broken.Line, Finding: check.Finding{
		Severity: check.Error, Code: Syntax, Problem: fmt.Sprintf("This is not valid YAML or JSON: %s.", broken.Cause), Fix: fix,
	}}
}

type pool struct {
	*object
	typed *karpv1.NodePool
}

type class struct {
	*object
	typed *awsv1.EC2NodeClass
	pools []*karpv1.NodePool
}

// Run checks the input as a whole, so that a pool in one file meets its class in another. It returns the findings in
// order of file and line.
func Run(ctx context.Context, input manifest.Input, catalog *offline.Provider, recorded bool) []findings.Finding {
	objects := lo.Map(input.Objects, func(o manifest.Object, _ int) *object { return newObject(o.File, o.Node) })
	pools, classes := decode(ctx, objects)
	for _, p := range pools {
		facts := check.Facts{Recorded: recorded}
		if owner := classOf(p, classes); owner != nil {
			owner.pools = append(owner.pools, p.typed)
			facts.Class = owner.typed
		}
		if facts.InstanceTypes = catalog.Anywhere(ctx, facts.Class); facts.InstanceTypes == nil {
			facts.Class, facts.InstanceTypes = nil, catalog.Anywhere(ctx, nil)
		}
		p.add(check.NodePool(ctx, p.typed, facts))
	}
	for _, cl := range classes {
		cl.add(check.NodeClass(cl.typed, cl.pools, nil))
	}

	found := lo.Map(input.Broken, func(broken manifest.Broken, _ int) findings.Finding { return syntaxFinding(broken) })
	for _, o := range objects {
		for _, finding := range o.findings {
			n, _ := o.root.Find(finding.Field)
			found = append(found, findings.Finding{File: o.file, Line: n.Line, Kind: o.kind, Name: o.name, Finding: finding})
		}
	}
	slices.SortStableFunc(found, func(a, b findings.Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return found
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

// classOf prefers a class in the pool's own file, since a directory may hold several clusters' manifests.
func classOf(p pool, classes []*class) *class {
	name := p.root.Field("spec", "template", "spec", "nodeClassRef", "name").Text()
	named := lo.Filter(classes, func(c *class, _ int) bool { return c.name == name })
	if near := lo.Filter(named, func(c *class, _ int) bool { return c.file == p.file }); len(near) > 0 {
		named = near
	}
	if len(named) != 1 {
		return nil
	}
	return named[0]
}
