package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/zones"
)

const Annotation Code = "Annotation"

var annotationRule = rule{pool: poolAnnotations, class: classAnnotations, docs: docs{Annotation: "One of Plumbline's annotations has a wrong key, value or place"}}

const (
	annotationsPath         = "metadata.annotations"
	templateAnnotationsPath = "spec.template.metadata.annotations"
	ourDomain               = "plumbline"
)

var (
	// readOn gives the kinds on which Plumbline reads each of its annotations.
	readOn = map[string][]string{
		apis.TemplateSyncAnnotation:     {nodePoolKind},
		apis.PackingAnnotation:          {nodePoolKind},
		apis.RolloutAnnotation:          {nodePoolKind},
		apis.MaxAgeAnnotation:           {nodePoolKind},
		apis.ZoneIDsAnnotation:          {nodeClassKind},
		apis.IgnoreChecksAnnotation:     {nodePoolKind, nodeClassKind},
		apis.TemplateRecordAnnotation:   nil, // Plumbline writes these three itself
		apis.TemplateRevisionAnnotation: nil,
		apis.ExplanationAnnotation:      nil,
	}
	ourKeys = slices.Sorted(maps.Keys(readOn))
)

func poolAnnotations(p *poolPass) []Finding {
	pool := p.pool
	return slices.Concat(
		annotationKeys(nodePoolKind, annotationsPath, pool.Annotations),
		annotationKeys(nodePoolKind, ownLabelsPath, pool.Labels),
		annotationKeys(nodePoolKind, templateAnnotationsPath, pool.Spec.Template.Annotations),
		annotationKeys(nodePoolKind, labelsPath, pool.Spec.Template.Labels),
		syncMode(pool), OptIns(pool), ignoredChecks(pool.Annotations, p.checkNames))
}

func classAnnotations(p *classPass) []Finding {
	class := p.class
	return slices.Concat(
		annotationKeys(nodeClassKind, annotationsPath, class.Annotations),
		annotationKeys(nodeClassKind, ownLabelsPath, class.Labels),
		annotationKeys(nodeClassKind, "spec.tags", class.Spec.Tags),
		zoneIDs(class), ignoredChecks(class.Annotations, p.checkNames))
}

// annotationKeys finds, in the map at path, the keys that are meant for Plumbline and that it will not read.
func annotationKeys(kind, path string, entries map[string]string) []Finding {
	var findings []Finding
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		finding := Finding{Severity: Error, Code: Annotation, Field: path + "[" + key + "]"}
		meant := ourKey(key)
		spelling := lo.Ternary(meant == key, "", ", as "+meant)
		switch kinds := readOn[meant]; {
		case slices.Contains(apis.PoolRecords, key) && kind == nodePoolKind && path == annotationsPath:
			continue
		case meant == "" && path == annotationsPath && strings.HasPrefix(key, ourDomain+"/"):
			finding.Problem = fmt.Sprintf("%s is not one of Plumbline's annotations, so it has no effect.", finding.Field)
			finding.Fix = fmt.Sprintf("Remove it. On this kind, Plumbline reads %s.",
				text.Series(lo.Filter(ourKeys, func(key string, _ int) bool { return slices.Contains(readOn[key], kind) }), len(ourKeys), "and"))
		case meant == "":
			continue
		case kinds == nil:
			finding.Problem, finding.Fix = fmt.Sprintf("%s is for Plumbline to write, on other kinds of object.", finding.Field), "Remove it."
		case !slices.Contains(kinds, kind):
			finding.Problem = fmt.Sprintf("%s has no effect on this kind of object.", finding.Field)
			finding.Fix = fmt.Sprintf("Move it to the %s's %s%s.", kinds[0], annotationsPath, spelling)
		case path != annotationsPath:
			finding.Problem = fmt.Sprintf("%s has no effect there.", finding.Field)
			finding.Fix = fmt.Sprintf("Move it to the %s's own %s%s.", kind, annotationsPath, spelling)
		case meant != key:
			finding.Problem, finding.Fix = fmt.Sprintf("%s is misspelled, so it has no effect.", finding.Field), fmt.Sprintf("Write %s.", meant)
			finding.Patch = patch(unset(finding.Field), set(path+"["+meant+"]", entries[key]))
		default:
			continue
		}
		findings = append(findings, finding)
	}
	return findings
}

// ourKey returns the annotation of Plumbline's that key is, or was probably meant to be, or "".
func ourKey(key string) string {
	squeeze := func(key string) string { return strings.ReplaceAll(text.Fold(key), "/", "") }
	// Keys usually have a whole domain name, so people write plumbline.io, or borrow Karpenter's.
	domain, name := splitKey(key)
	if first, _, _ := strings.Cut(domain, "."); first == "karpenter" || text.Near(first, ourDomain) {
		key = ourDomain + name
	}
	squeezed := lo.Map(ourKeys, func(key string, _ int) string { return squeeze(key) })
	if i := slices.Index(squeezed, text.Nearest(squeeze(key), squeezed)); i >= 0 {
		return ourKeys[i]
	}
	return ""
}

func annotationField(key string) string { return annotationsPath + "[" + key + "]" }

func syncMode(pool *karpv1.NodePool) []Finding {
	if _, err := apis.SyncModeOf(pool); err == nil {
		return nil
	}
	value := pool.Annotations[apis.TemplateSyncAnnotation]
	finding := Finding{
		Severity: Error, Code: Annotation, Field: annotationField(apis.TemplateSyncAnnotation),
		Problem: fmt.Sprintf("Annotation %s is %s, which counts as %s: nothing is repaired, and an edit of the pool's labels or taints replaces every node.",
			apis.TemplateSyncAnnotation, text.Quote(value), apis.Report),
		Fix: fmt.Sprintf("Write %s, %s or %s.", apis.Report, apis.Repair, apis.InPlace),
	}
	if meant := text.Nearest(text.Fold(strings.TrimSpace(value)), []string{string(apis.Report), string(apis.Repair), string(apis.InPlace)}); meant != "" {
		finding.Fix, finding.Patch = fmt.Sprintf("Write %s.", meant), patch(set(finding.Field, meant))
	}
	return []Finding{finding}
}

func zoneIDs(class *awsv1.EC2NodeClass) []Finding {
	value, annotated := class.Annotations[apis.ZoneIDsAnnotation]
	if !annotated {
		return nil
	}
	ids, known := apis.SplitZoneIDs(value), zones.OfClass(class)
	names, others := lo.FilterReject(lo.Reject(ids, func(id string, _ int) bool { return zones.IsID(id) }), func(id string, _ int) bool { return zones.IsName(id) })
	regions := lo.UniqMap(ids, func(id string, _ int) string { return strings.SplitN(id, "-", 2)[0] })
	absent := lo.Without(ids, lo.Values(known)...)

	finding := Finding{Severity: Error, Code: Annotation, Field: annotationField(apis.ZoneIDsAnnotation), Fix: "Write AZ IDs with commas between them, such as use1-az1,use1-az2."}
	var fault string
	switch {
	case len(ids) == 0:
		fault = "names no AZ ID"
	case len(others) > 0:
		fault = fmt.Sprintf("has %s, which is not an AZ ID", quotedList(others))
	case len(names) > 0:
		fault = fmt.Sprintf("has %s, which is a zone name and not an AZ ID", quotedList(names))
		if lo.Every(lo.Keys(known), names) {
			meant := strings.Join(lo.Map(ids, func(id string, _ int) string { return lo.CoalesceOrEmpty(known.ID(id), id) }), ",")
			finding.Fix, finding.Patch = fmt.Sprintf("Write %s.", meant), patch(set(finding.Field, meant))
		}
	case len(regions) > 1:
		fault, finding.Fix = "has AZ IDs of more than one region: "+list(ids), "Keep only those of the cluster's region."
	case len(currentSubnets(class)) > 0 && len(absent) > 0:
		fault = fmt.Sprintf("has %s, and the class has subnets only in %s", list(absent), describeZones(class.Status.Subnets))
		finding.Fix = "Name only AZ IDs in which spec.subnetSelectorTerms selects a subnet."
	default:
		return nil
	}
	finding.Problem = fmt.Sprintf("Annotation %s %s. When it is rejected, a class keeps the subnets that it had, and a new class has none.", apis.ZoneIDsAnnotation, fault)
	return []Finding{finding}
}

func ignoredChecks(annotations map[string]string, known []string) []Finding {
	if _, err := parseNames(annotations[apis.IgnoreChecksAnnotation], known); err != nil {
		return []Finding{{
			Severity: Error, Code: Annotation, Field: annotationField(apis.IgnoreChecksAnnotation),
			Problem: fmt.Sprintf("In annotation %s, %v.", apis.IgnoreChecksAnnotation, err), Fix: "Correct the name or remove it.",
		}}
	}
	return nil
}
