// Package history pieces together what happened to nodes and pods, from events and from the controller's log. Neither
// is complete: events last about an hour and may be dropped, and the log is sampled. So counts are lower bounds.
package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/text"
)

// A Life is what is known of one NodeClaim and its Node. Any field may be empty.
type Life struct {
	Claim, Node, Pool string
	// Ending is when its deletion began, or when EC2 warned of it.
	Created, Ending, Gone time.Time
	Registered            bool
	// Replacing is the removal for which it was launched as a replacement, and For are the pods, as NAMESPACE/NAME, for which it was launched otherwise.
	Replacing nodecause.Removal
	For       []string
	Removal   nodecause.Removal
	Detail    string
	// Moved are the workloads that it ran, as in "Deployment shop/web".
	Moved []string

	// chosen has the spans of time in which Karpenter decided to remove the node, and refused says that EC2 had no instance for the claim.
	chosen  []span
	refused bool
	// notice is the reason of EC2's news that the instance is going, and interrupted says that Karpenter deleted the claim for such news.
	notice      string
	interrupted bool
}

// Ended is when the node began to go, or else when it was gone. It is zero for one that is still there.
func (l *Life) Ended() time.Time { return cmp.Or(l.Ending, l.Gone) }

// History is the lives of nodes. The zero value is empty.
type History struct {
	lives []*Life
	// byName is keyed by kind and name.
	byName map[[2]string]*Life
}

// Find returns what is known under either name, which may be nothing.
func (h *History) Find(claim, node string) Life {
	return lo.FromPtr(cmp.Or(h.byName[[2]string{"NodeClaim", claim}], h.byName[[2]string{"Node", node}]))
}

// life returns the record under either name, and begins one if there is none.
func (h *History) life(claim, node string) *Life {
	claimKey, nodeKey := [2]string{"NodeClaim", claim}, [2]string{"Node", node}
	l := h.byName[claimKey]
	// A node's name comes from its address, so a later claim may have the same.
	if other := h.byName[nodeKey]; l == nil && other != nil && (claim == "" || other.Claim == "") {
		l = other
	}
	if l == nil {
		l = &Life{}
		h.lives = append(h.lives, l)
	}
	if h.byName == nil {
		h.byName = map[[2]string]*Life{}
	}
	if claim != "" {
		// Karpenter names a claim after its pool.
		l.Claim, l.Pool, h.byName[claimKey] = claim, cmp.Or(l.Pool, claim[:max(strings.LastIndex(claim, "-"), 0)]), l
	}
	if node != "" {
		l.Node, h.byName[nodeKey] = node, l
	}
	return l
}

// addClaim records a claim that still exists.
func (h *History) addClaim(claim *karpv1.NodeClaim) {
	l := h.life(claim.Name, claim.Status.NodeName)
	l.Pool, l.Created, l.Registered = claim.Labels[karpv1.NodePoolLabelKey], claim.CreationTimestamp.UTC(), apis.Holds(claim, karpv1.ConditionTypeRegistered)
}

// List returns the events of a namespace, or of all, that have a field's value.
func List(ctx context.Context, reader client.Reader, namespace, field, value string) ([]corev1.Event, error) {
	var list corev1.EventList
	err := reader.List(ctx, &list, client.InNamespace(namespace), client.MatchingFields{field: value})
	return list.Items, err
}

// NominatedClaim returns the claim that Karpenter has planned a pod on, or "" for any other event. A nomination that
// names a node too is for one that was there already.
func NominatedClaim(e corev1.Event) string {
	claim, found := strings.CutPrefix(e.Message, "Pod should schedule on: nodeclaim/")
	return lo.Ternary(e.Reason == events.Nominated && found && !strings.Contains(claim, ","), claim, "")
}

// NodeEvents returns the events of all NodeClaims, and those of removals.
func NodeEvents(ctx context.Context, reader client.Reader) ([]corev1.Event, error) {
	// Events about objects that have no namespace are kept in this one.
	ofClaims, err := List(ctx, reader, corev1.NamespaceDefault, "involvedObject.kind", "NodeClaim")
	if err != nil {
		return nil, err
	}
	removals, err := List(ctx, reader, corev1.NamespaceDefault, "reason", apis.ReasonNodeRemoved)
	return append(ofClaims, removals...), err
}

// Recall adds the claims that exist and some events. It then gives a reason to the removals that the official
// controller records none for, where a node's age tells.
func (h *History) Recall(pools []*karpv1.NodePool, claims []*karpv1.NodeClaim, said []corev1.Event) {
	for _, claim := range claims {
		h.addClaim(claim)
	}
	h.AddEvents(said)
	byName := lo.KeyBy(pools, (*karpv1.NodePool).GetName)
	for _, l := range h.lives {
		if pool := byName[l.Pool]; pool != nil && l.Removal == "" && l.Registered && !l.Created.IsZero() && !l.Gone.IsZero() {
			l.infer(pool)
		}
	}
}

// infer is for a node whose whole life is on record, with no reason for its end.
func (l *Life) infer(pool *karpv1.NodePool) {
	// The record begins with the launch, a little after the claim was made.
	const slack = 30 * time.Second
	if life := pool.Spec.Template.Spec.ExpireAfter.Duration; life != nil && l.Gone.Sub(l.Created)+slack >= *life {
		l.Removal, l.Detail = nodecause.RemovedExpired, fmt.Sprintf("It had reached its pool's expireAfter of %s.", duration.HumanDuration(*life))
	} else if pool.Spec.Replicas == nil {
		l.Removal, l.Detail = nodecause.RemovedManually, "It had not expired, and no event gives another reason. So most likely it was deleted, or its instance terminated, from outside Karpenter."
	}
}

// The reasons of events for which Karpenter has no constant. It gives an object the first as it lets it go.
const finalized, interrupted = "Finalized", "TerminatingOnInterruption"

var reasonsOfNodes = []string{
	karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, finalized, interrupted, events.DisruptionLaunching, events.DisruptionTerminating, events.NodeClassNotReady,
	events.ConsolidationCandidate, karpv1.ConditionTypeDisruptionReason,
}

// IsAboutLife tells whether an event of a Node or a NodeClaim is one that AddEvents reads.
func IsAboutLife(e *corev1.Event) bool {
	kind := e.InvolvedObject.Kind
	return (kind == "NodeClaim" || kind == "Node") && (slices.Contains(reasonsOfNodes, e.Reason) || nodecause.PrecedesDeletion(e.Reason))
}

// AddEvents takes events in any order, and passes over those that say nothing of a node's life.
func (h *History) AddEvents(all []corev1.Event) {
	sorted := lo.ToSlicePtr(all)
	slices.SortFunc(sorted, func(a, b *corev1.Event) int {
		return cmp.Or(a.LastTimestamp.Compare(b.LastTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for _, e := range sorted {
		switch about := e.InvolvedObject; {
		case e.Reason == apis.ReasonNodeRemoved:
			h.addRemoval(e)
		case e.Reason == events.Nominated:
			if claim := NominatedClaim(*e); claim != "" {
				l := h.life(claim, "")
				l.For = append(l.For, e.Namespace+"/"+about.Name)
			}
		case !IsAboutLife(e):
		case about.Kind == "Node":
			h.life("", about.Name).addEvent(e)
		default:
			h.life(about.Name, "").addEvent(e)
		}
	}
}

func (l *Life) addEvent(e *corev1.Event) {
	at := e.LastTimestamp.UTC()
	_, said, _ := strings.Cut(e.Message, ": ")
	switch e.Reason {
	case karpv1.ConditionTypeLaunched:
		l.Created = cmp.Or(l.Created, at)
	case karpv1.ConditionTypeRegistered:
		l.Registered = l.Registered || strings.Contains(e.Message, "-> True")
	case finalized:
		l.Gone = at
	case events.DisruptionLaunching:
		l.Replacing, _ = nodecause.RemovalOf(said)
		l.Created = cmp.Or(l.Created, at)
	case events.DisruptionTerminating:
		l.end(said, at)
	case events.ConsolidationCandidate, karpv1.ConditionTypeDisruptionReason:
		l.chosen = append(l.chosen, span{lo.Ternary(e.FirstTimestamp.IsZero(), at, e.FirstTimestamp.UTC()), at})
	case events.InsufficientCapacityError, events.NodeClassNotReady:
		l.refused = e.Reason == events.InsufficientCapacityError
		l.Removal, l.Detail, l.Gone = nodecause.RemovedLaunchFailed, "No instance was launched: "+Brief(said), at
	case "InstanceTerminating", "InstanceStopping":
		l.notice = e.Reason
	case interrupted:
		l.interrupted = true
	default:
		l.end(e.Reason, at)
	}
	// EC2 also reports the termination that Karpenter itself asks for, so a notice alone is no cause.
	if l.interrupted && l.notice != "" {
		l.end(l.notice, at)
	}
}

// end keeps the first reason. Only a spot warning replaces it, as that sets a deadline.
func (l *Life) end(reason string, at time.Time) {
	removal, detail := nodecause.RemovalOf(reason)
	if removal != "" && (l.Removal == "" || removal == nodecause.RemovedSpotInterrupted && l.Removal != removal) {
		l.Removal, l.Detail, l.Ending = removal, detail, at
	}
	l.Ending = cmp.Or(l.Ending, at)
}

func (h *History) addRemoval(e *corev1.Event) {
	l := h.life(e.Annotations[apis.RemovedClaimAnnotation], e.Annotations[apis.RemovedNodeAnnotation])
	l.Pool, l.Gone, l.Removal = e.InvolvedObject.Name, e.LastTimestamp.UTC(), nodecause.Removal(e.Annotations[apis.RemovalAnnotation])
	_, detail, _ := strings.Cut(e.Message, " was removed: "+string(l.Removal)+".")
	detail, _, _ = strings.Cut(detail, " It moved ")
	l.Detail, l.Moved = Brief(detail), split(e.Annotations[apis.MovedAnnotation])
	if at, err := time.Parse(time.RFC3339, e.Annotations[apis.CreatedAnnotation]); err == nil {
		l.Created = at
	}
	if at, err := time.Parse(time.RFC3339, e.Annotations[apis.DeletedAnnotation]); err == nil {
		l.Ending = at
	}
}

func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '\n' })
}

// Brief makes a sentence of another program's message. It leaves out user data, and cuts a long one between words.
func Brief(message string) string {
	const most = 240
	words, length := strings.Fields(text.WithoutUserData(message)), 0
	for i, word := range words {
		if length += len(word) + 1; length > most {
			return strings.Join(append(words[:i], "..."), " ")
		}
	}
	if len(words) == 0 {
		return ""
	}
	return strings.TrimSuffix(strings.Join(words, " "), ".") + "."
}
