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

// Finding is a finding with the object that it is about, and the place in a file if it came from one.
type Finding struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	Kind string `json:"kind,omitempty"`
	Name string `json:"name,omitempty"`
	check.Finding
}

// Checker collects files, so that a pool in one can be checked against its class in another.
type Checker struct {
	broken  []Finding
	objects []*object
}

// Add takes a file's contents. name is used in findings.
func (c *Checker) Add(name string, file manifest.File) {
	for _, broken := range file.Broken {
		fix := "Correct the syntax at or just above this line."
		if broken.Templated {
			fix = "If this is a template, render it first: helm template ... | kubectl plumbline check -f -"
		}
		c.broken = append(c.broken, Finding{File: name, Line: broken.Line, Finding: check.Finding{
			Severity: check.Error, Code: Syntax, Problem: fmt.Sprintf("This is not valid YAML or JSON: %s.", broken.Cause), Fix: fix,
		}})
	}
	for _, root := range file.Objects {
		if isKarpenters(root) {
			c.objects = append(c.objects, newObject(name, root))
		}
	}
}

// Len is the number of Karpenter's objects that were added.
func (c *Checker) Len() int { return len(c.objects) }

type pool struct {
	*object
	typed *karpv1.NodePool
}

type class struct {
	*object
	typed *awsv1.EC2NodeClass
	pools []*karpv1.NodePool
}

// Run checks everything that was added, once, and returns the findings in order of file and line.
func (c *Checker) Run(ctx context.Context, catalog *offline.Provider, recorded bool) []Finding {
	pools, classes := c.decode(ctx)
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

	findings := slices.Clone(c.broken)
	for _, o := range c.objects {
		for _, finding := range o.findings {
			n, _ := o.root.Find(finding.Field)
			findings = append(findings, Finding{File: o.file, Line: n.Line, Kind: o.kind, Name: o.name, Finding: finding})
		}
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
	return findings
}

func (c *Checker) decode(ctx context.Context) (pools []pool, classes []*class) {
	for _, o := range c.objects {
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
