package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
	"github.com/plumbline/plumbline/internal/plugin/plan/specdiff"
	"github.com/plumbline/plumbline/internal/settings"
)

const (
	requirementsField = "spec.template.spec.requirements"
	syncField         = "metadata.annotations." + apis.TemplateSyncAnnotation

	inPlace = "Plumbline applies the template in place."
)

func (q *inquiry) poolReasons(ctx context.Context, pool *karpv1.NodePool) ([]Reason, error) {
	findings, err := q.oracle.Causes(ctx, drift.Subject{Pool: pool, Claim: q.claim, Now: q.ageAt(q.to)})
	if err != nil {
		return nil, fmt.Errorf("comparing NodeClaim %s with its pool: %w", q.claim.Name, err)
	}
	template := q.catchingUp
	if slices.Contains(findings, drift.Finding{Cause: drift.PoolHash}) {
		template = q.templateReasons
	}
	reasons, err := template(ctx, pool)
	if err != nil {
		return nil, err
	}
	for _, finding := range findings {
		// Until its launch, a claim lacks most of its labels.
		if finding.Cause != drift.PoolHash && apis.Holds(q.claim, karpv1.ConditionTypeLaunched) {
			reasons = append(reasons, q.findingReason(pool, finding))
		}
	}
	repairs, err := q.repairs(ctx, pool)
	return append(reasons, repairs...), err
}

// templateReasons are for a claim whose hash is not the pool's.
func (q *inquiry) templateReasons(ctx context.Context, pool *karpv1.NodePool) ([]Reason, error) {
	finding := drift.Finding{Cause: drift.PoolHash}
	after, err := q.assess(ctx, pool, q.to)
	if err != nil {
		return nil, err
	}
	behind, beingEdited := slices.Contains(q.drifted, finding), false
	if behind {
		today, err := q.assess(ctx, q.today.pools[pool.Name], q.from)
		if err != nil {
			return nil, err
		}
		beingEdited = today.Action == nodetemplate.Edit
	}
	reasons := hashReasons(q.pool, q.poolEdit, finding, behind && !beingEdited)
	for i := range reasons {
		switch r := &reasons[i]; {
		case after.Action == nodetemplate.Edit:
			r.Action, r.Cause, r.Already = Edit, "", r.Already && beingEdited
			r.Message = inPlace
		case r.Already && beingEdited:
			r.Already, r.Field, r.Message = false, syncField, "An edit in place has yet to reach it, and would not be finished."
		}
	}
	if after.Reason != "" {
		reasons = append(reasons, Reason{Object: q.pool, Field: syncField, Action: Replace, Already: behind && !beingEdited,
			Message: notInPlace(after)})
	}
	return reasons, nil
}

// assess asks what Plumbline's controller asks. Where that would not be asked, the verdict is Replace.
func (q *inquiry) assess(ctx context.Context, pool *karpv1.NodePool, gates settings.Gates) (nodetemplate.Plan, error) {
	if syncMode(pool, gates) != apis.InPlace {
		return nodetemplate.Plan{Action: nodetemplate.Replace}, nil
	}
	return fetch.Assess(ctx, q.workloads, q.subject(pool))
}

func (q *inquiry) subject(pool *karpv1.NodePool) nodetemplate.Subject {
	return nodetemplate.Subject{Pool: pool, Claim: q.claim, Node: q.NodeOf(q.claim)}
}

func syncMode(pool *karpv1.NodePool, gates settings.Gates) apis.SyncMode {
	if pool == nil || !gates.TemplateSync {
		return apis.Report
	}
	mode, _ := apis.SyncModeOf(pool)
	return mode
}

// catchingUp is for a claim that has its pool's hash, because it has taken an edit in place that its Node has not.
func (q *inquiry) catchingUp(ctx context.Context, pool *karpv1.NodePool) ([]Reason, error) {
	if !q.to.TemplateSync || q.NodeOf(q.claim) == nil {
		return nil, nil
	}
	if _, behind := nodetemplate.CatchUp(q.claim, q.NodeOf(q.claim)); !behind {
		return nil, nil
	}
	verdict, err := fetch.Assess(ctx, q.workloads, q.subject(pool))
	reason := Reason{Object: q.pool, Field: "spec.template", Action: Edit, Already: q.from.TemplateSync, Message: inPlace}
	if verdict.Action == nodetemplate.Replace {
		reason.Action, reason.Message = Replace, notInPlace(verdict)
	}
	return []Reason{reason}, err
}

// repairs are what Plumbline puts back on a node once its pool leaves the mode Report.
func (q *inquiry) repairs(ctx context.Context, pool *karpv1.NodePool) ([]Reason, error) {
	if syncMode(q.today.pools[pool.Name], q.from) != apis.Report || syncMode(pool, q.to) == apis.Report {
		return nil, nil
	}
	differences := lo.Reject(nodetemplate.Divergence(q.subject(pool)), func(d nodetemplate.Difference, _ int) bool { return d.Evicts() })
	if len(differences) == 0 {
		return nil, nil
	}
	subject, err := fetch.WithPods(ctx, q.workloads, q.subject(pool))
	safe, _ := nodetemplate.Repairable(subject, differences)
	return lo.Map(safe, func(d nodetemplate.Difference, _ int) Reason {
		return Reason{Object: q.pool, Field: syncField, Action: Edit, Message: fmt.Sprintf("Plumbline puts back the %s.", d.Declared())}
	}), err
}

func notInPlace(verdict nodetemplate.Plan) string {
	return "It cannot be edited in place, because " + verdict.Reason + "."
}

func (q *inquiry) findingReason(pool *karpv1.NodePool, finding drift.Finding) Reason {
	said := nodecause.DriftReason(finding, pool, nil, q.claim)
	if finding.Cause == drift.MaxAge {
		said.Field = MaxAgeField
	}
	return Reason{Object: q.pool, Field: said.Field, Message: said.Message, Action: Replace, Cause: string(finding.Cause), Already: slices.Contains(q.drifted, finding)}
}

func (q *inquiry) poolDoubts() []Reason {
	today := lo.FromPtr(q.today.pools[q.pool.Name]).Annotations
	doubts := q.hashDoubts(q.poolEdit, today, q.after.pools[q.pool.Name].Annotations,
		karpv1.NodePoolHashAnnotationKey, karpv1.NodePoolHashVersionAnnotationKey, karpv1.NodePoolHashVersion)
	if !apis.Holds(q.claim, karpv1.ConditionTypeLaunched) && q.poolEdit.touches(requirementsField) {
		doubts = append(doubts, q.unknown(q.pool, requirementsField, "It has not been launched yet, so its type and zone are not known."))
	}
	return doubts
}

// section is the field of a spec or a template that holds a change: spec.tags for spec.tags.owner.
func section(path []string) string {
	return strings.Join(lo.Slice(path, 0, lo.Ternary(specdiff.Change{Path: path}.Under("spec.template"), 4, 2)), ".")
}
