package templatesync

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// reminderInterval renews the event about a lasting problem before the API server drops it, by default after an hour.
	reminderInterval = 45 * time.Minute
	// detailLimit leaves room for the way out within an event's 1,024 bytes.
	detailLimit = 600
)

// stateEvent is about a state that lasts. It is repeated only as a reminder, or for a new occasion.
func stateEvent(object client.Object, eventType, reason, message, occasion string) events.Event {
	return events.Event{
		InvolvedObject: object, Type: eventType, Reason: reason, Message: message,
		DedupeValues:  []string{string(object.GetUID()), message, occasion},
		DedupeTimeout: reminderInterval - time.Minute,
	}
}

func list(differences []nodetemplate.Difference) string {
	return text.Line(strings.Join(lo.Map(differences, func(d nodetemplate.Difference, _ int) string { return d.String() }), "; "), detailLimit)
}

func divergedEvent(s nodetemplate.Subject, differences []nodetemplate.Difference, since time.Time) events.Event {
	message := fmt.Sprintf("Node differs from NodePool %s: %s.", s.Pool.Name, list(differences))
	if !lo.EveryBy(differences, nodetemplate.Difference.Evicts) {
		message += fmt.Sprintf(" Annotate the pool with %s=%s to have it put back.", apis.TemplateSyncAnnotation, apis.Repair)
	}
	if slices.ContainsFunc(differences, nodetemplate.Difference.Evicts) {
		message += " A NoExecute taint could evict pods, so it is never put back: drain the node and add it, or replace the node."
	}
	return stateEvent(s.Node, corev1.EventTypeWarning, apis.ReasonTemplateDiverged, message, since.String())
}

func contestedEvent(s nodetemplate.Subject, differences []nodetemplate.Difference, since time.Time) events.Event {
	return stateEvent(s.Node, corev1.EventTypeWarning, apis.ReasonTemplateRepairBackOff, fmt.Sprintf(
		"Backing off, because something keeps undoing the repair: %s. Stop that writer, or remove the key from NodePool %s.",
		list(differences), s.Pool.Name), since.String())
}

func repairedEvent(s nodetemplate.Subject, differences []nodetemplate.Difference) events.Event {
	return events.Event{
		InvolvedObject: s.Node, Type: corev1.EventTypeNormal, Reason: apis.ReasonTemplateRepaired,
		Message: fmt.Sprintf("Put back what NodePool %s declares, on finding that %s.", s.Pool.Name, list(differences)),
	}
}

// editedEvent goes on the pool, once an edit: an event a node would be a third write for each.
func editedEvent(pool *karpv1.NodePool) events.Event {
	return stateEvent(pool, corev1.EventTypeNormal, apis.ReasonTemplateEditedInPlace,
		"Applying the template's labels, annotations and taints to existing nodes.", fmt.Sprint(pool.Generation))
}

func replacementEvents(s nodetemplate.Subject, plan nodetemplate.Plan) []events.Event {
	reason := text.Line(plan.Reason, detailLimit)
	event := func(object client.Object, opening string) events.Event {
		e := stateEvent(object, corev1.EventTypeNormal, apis.ReasonTemplateNeedsReplacement, fmt.Sprintf("%s to drift, not edited in place, because %s.", opening, reason), s.Pool.Hash())
		if plan.Harm != nil {
			e.DedupeValues = harmIdentity(object, *plan.Harm, s.Pool.Hash())
		}
		return e
	}
	return []events.Event{event(s.Claim, "Left"), event(s.Pool, "At least one node is left")}
}

// overdueEvents leave the pod out of their identity, as those about a harm do.
func overdueEvents(s nodetemplate.Subject, reason string) []events.Event {
	return replacementEvents(s, nodetemplate.Plan{Reason: reason, Harm: &nodetemplate.Harm{}})
}

// harmIdentity leaves out the pod. Otherwise a pool would get an event for each of its nodes, and a node for each new pod.
func harmIdentity(object client.Object, harm nodetemplate.Harm, occasion string) []string {
	return []string{string(object.GetUID()), string(harm.Kind), harm.Label, harm.Taint, occasion}
}

func withheldEvent(s nodetemplate.Subject, repair nodetemplate.Withheld, since time.Time) events.Event {
	event := stateEvent(s.Node, corev1.EventTypeWarning, apis.ReasonTemplateRepairWithheld, fmt.Sprintf(
		"Node differs from NodePool %s: %s. It is put back once that is harmless: drain or replace the node, or change the workload.",
		s.Pool.Name, text.Line(fmt.Sprintf("%s, and %s", repair.Difference, repair.Harm), detailLimit)), "")
	event.DedupeValues = harmIdentity(s.Node, repair.Harm, since.String())
	return event
}

// latecomerEvent is for a pod that arrived during a write that cannot be taken back.
func latecomerEvent(s nodetemplate.Subject, harm, ofUndoing nodetemplate.Harm) events.Event {
	return stateEvent(s.Node, corev1.EventTypeWarning, apis.ReasonTemplateRepairWithheld, text.Line(fmt.Sprintf(
		"Pod %s arrived just as label %q changed, and will fail when the kubelet next restarts: move it. The label is not put back, because %s.",
		harm.Pod, harm.Label, ofUndoing), detailLimit), "")
}

func awaitedEvent(s nodetemplate.Subject, awaited nodetemplate.Awaited, since time.Time) events.Event {
	event := stateEvent(s.Node, corev1.EventTypeWarning, apis.ReasonTemplateRepairWithheld, fmt.Sprintf(
		"Node differs from NodePool %s. It is put back once pod %s has a node, as the repair could leave it without one or make it preempt another.",
		s.Pool.Name, awaited.Pod), "")
	event.DedupeValues = []string{string(s.Node.UID), since.String()}
	return event
}

func problemEvent(pool *karpv1.NodePool, message string) events.Event {
	return apis.ConfigurationProblem(pool, message, reminderInterval-time.Minute)
}

func invalidTemplateEvent(pool *karpv1.NodePool, err error) events.Event {
	event := problemEvent(pool, fmt.Sprintf("Existing nodes keep their labels and taints until the template is valid: %s.", text.Line(err.Error(), detailLimit)))
	// Karpenter lists several faults in no fixed order.
	event.DedupeValues = []string{string(pool.UID), fmt.Sprint(pool.Generation)}
	return event
}

func writeFailedEvent(object client.Object, err error) events.Event {
	event := stateEvent(object, corev1.EventTypeWarning, apis.ReasonTemplateSyncFailed,
		fmt.Sprintf("Could not write the pool's labels, annotations or taints, and will try again: %s", text.Line(err.Error(), detailLimit)), "")
	event.DedupeValues = []string{string(object.GetUID())}
	return event
}
