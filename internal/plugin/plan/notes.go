package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan/specdiff"
	"github.com/plumbline/plumbline/internal/text"
)

// notes are what the change does besides replacing nodes, and what the plan leaves out.
func (s *scenario) notes(ctx context.Context, in input) []string {
	var notes []string
	for _, e := range in.variant(0) {
		var own []string
		switch {
		case e.deletes() && e.Kind == diagnose.KindClass:
			own = s.deletedClassNotes(e)
		case e.deletes(), !e.created && len(e.changes) == 0:
		case e.Kind == diagnose.KindPool:
			own = s.poolNotes(ctx, e, s.after.pools[e.Name])
		default:
			own = s.classNotes(e, s.after.classes[e.Name])
		}
		for _, doubt := range s.ownerDoubts(e.Object) {
			own = append(own, doubt.Message)
		}
		if field, found := lo.Find(e.changes, specdiff.Change.HasPlaceholder); found {
			own = append(own, field.Field()+" gains what looks like a ${VARIABLE}, and is planned as written. If a later step expands it, plan that step's output.")
		}
		notes = append(notes, lo.Map(own, func(note string, _ int) string { return e.String() + ": " + note })...)
	}
	var leftOut []string
	for _, err := range s.unusable {
		leftOut = append(leftOut, err.Error()+".")
	}
	for _, bad := range s.snapshot.Unusable(&karpv1.NodeClaim{}) {
		leftOut = append(leftOut, bad.String()+". It is left out.")
	}
	slices.Sort(leftOut)
	return slices.Concat(leftOut, notes, s.others.notes())
}

func (s *scenario) deletedClassNotes(e *edit) []string {
	var notes []string
	if n := len(s.claimsOf(e)); n > 0 {
		notes = append(notes, fmt.Sprintf("It stays, terminating, for as long as it has nodes. It has %d, and its deletion removes none.", n))
	}
	users := lo.Keys(lo.PickBy(s.after.pools, func(_ string, pool *karpv1.NodePool) bool { return apis.ClassName(pool) == e.Name }))
	if slices.Sort(users); len(users) > 0 {
		notes = append(notes, fmt.Sprintf("No node can be launched in %s.", strings.Join(users, ", ")))
	}
	return notes
}

func (s *scenario) poolNotes(ctx context.Context, e *edit, pool *karpv1.NodePool) []string {
	var notes []string
	if name := apis.ClassName(pool); name != "" && s.after.classOf(pool) == nil {
		notes = append(notes, fmt.Sprintf("It will not be Ready, and will launch nothing: there is no EC2NodeClass %s.", text.Quote(name)))
	}
	if err := pool.RuntimeValidate(ctx); err != nil {
		reason, _, _ := strings.Cut(err.Error(), "; specify a well known label")
		notes = append(notes, fmt.Sprintf("It will not be Ready, and will launch nothing: %s.", text.Truncate(reason, 300)))
	}
	if _, err := apis.SyncModeOf(pool); err != nil {
		notes = append(notes, "The "+err.Error()+".")
	} else if e.touches(syncField) && lo.HasKey(pool.Annotations, apis.TemplateSyncAnnotation) && !s.to.TemplateSync {
		notes = append(notes, "The running controller ignores "+apis.TemplateSyncAnnotation+".")
	}
	for _, name := range slices.Sorted(slices.Values(lo.Keys(pool.Spec.Limits))) {
		if limit, used := pool.Spec.Limits[name], pool.Status.Resources[name]; e.touches("spec.limits") && used.Cmp(limit) > 0 {
			notes = append(notes, fmt.Sprintf("spec.limits.%s is %s, with %s in use. That removes no node, but stops launches, those of replacements too.", name, limit.String(), used.String()))
		}
	}
	return notes
}

func (s *scenario) classNotes(e *edit, class *awsv1.EC2NodeClass) []string {
	var notes []string
	o := s.outlookOf(class)
	if o.zoneIDsProblem != nil {
		notes = append(notes, fmt.Sprintf("%s will be rejected, and the class will keep the zones that it has: %v.", apis.ZoneIDsAnnotation, o.zoneIDsProblem))
	} else if e.touches(zoneIDsField) && lo.HasKey(class.Annotations, apis.ZoneIDsAnnotation) && !s.to.ZoneIDTopology {
		notes = append(notes, "The running controller ignores "+apis.ZoneIDsAnnotation+".")
	}
	if e.touches(subnetSelector.field) && s.mayGainZones(o) {
		notes = append(notes, "Only EC2 knows the zones of its new subnets. No pod is counted as stranded for want of a zone.")
	}
	if e.touches(subnetSelector.field, groupSelector.field, imagesField) {
		notes = append(notes, "The IDs and versions that it names are taken to exist.")
	}
	return notes
}
