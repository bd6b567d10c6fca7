package plan

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	kindDaemonSet  = "DaemonSet"
	kindPDB        = "PodDisruptionBudget"
	kindAutoscaler = "HorizontalPodAutoscaler"

	bearsOnFit   = "can change where a pod fits, and so which pods are stranded"
	bearsOnSizes = "can change the pods that are made from now on"
	bearsOnMoved = "can change the pods that take evicted ones' place. The pods that the input makes do go by it"
	bearsOnCount = "can make, resize or limit pods"
	bearsOnAll   = "can stand for any object: plan what it renders"
)

// uncounted has the kinds that a plan does not apply, and what it may miss for that. None of them drifts a node.
var uncounted = map[string]string{
	"StorageClass": bearsOnFit, "PersistentVolume": bearsOnFit,
	"LimitRange": bearsOnMoved, "RuntimeClass": bearsOnMoved, "PriorityClass": bearsOnMoved,
	"MutatingWebhookConfiguration": bearsOnSizes, "MutatingAdmissionPolicy": bearsOnSizes,
	"Rollout": bearsOnCount, "ScaledObject": bearsOnCount, "ScaledJob": bearsOnCount, "VerticalPodAutoscaler": bearsOnCount, "ResourceQuota": bearsOnCount,
	"HelmRelease": bearsOnAll, "Application": bearsOnAll, "ApplicationSet": bearsOnAll,
}

// supportingKinds are read for what they do to the pods that the input makes.
var supportingKinds = []client.Object{
	&corev1.Namespace{}, &corev1.LimitRange{}, &nodev1.RuntimeClass{}, &schedulingv1.PriorityClass{},
	&storagev1.StorageClass{}, &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{},
}

// PlayedKinds are those of which one object is enough for a plan, besides Karpenter's own.
func PlayedKinds() []string {
	return append(lo.Map(workloads.Kinds, func(example client.Object, _ int) string { return snapshot.KindOf(example).Kind }), kindAutoscaler)
}

// OtherKinds are those that bear on a plan, besides Karpenter's own.
func OtherKinds() []string {
	return slices.Concat(PlayedKinds(), lo.Keys(uncounted), []string{diagnose.KindNode, "PersistentVolumeClaim", "Namespace"})
}

// others are the objects of the input that are neither pools nor classes.
type others struct {
	// all are the workloads and PDBs that are applied or deleted, in order, whether or not they change.
	all []*workload
	// daemonSets are those of them whose pods are placed otherwise, and workloads the rest that may make pods.
	daemonSets, workloads []*workload
	// controllers are Karpenter's own Deployments, if they change.
	controllers []diagnose.Object
	supporting  []client.Object
	autoscalers autoscalers
	refused     []Refusal
	// unapplied are all that the plan does not apply, and unread says of each document that it could not read why.
	unapplied []diagnose.Object
	unread    []string
}

// readOthers takes unplanned for the objects of Karpenter's other kinds.
func (f *fleet) readOthers(ctx context.Context, change Change, unplanned []diagnose.Object) (*others, error) {
	o := &others{unapplied: slices.Clone(unplanned), unread: slices.Clone(change.Unread), autoscalers: autoscalers{}}
	// Of two manifests for one object, kubectl leaves the later.
	latest := map[diagnose.Object]*workload{}
	for _, m := range change.Others {
		if written := o.sort(m, change.Namespace); written != nil {
			w, err := f.applyWorkload(ctx, m, written)
			if err != nil {
				return nil, err
			}
			latest[w.Object] = w
		}
	}
	for _, object := range lo.Uniq(change.Deletions) {
		if applied := latest[object]; applied != nil {
			return nil, fmt.Errorf("%s is both in %s and in --delete: give one", object, applied.source.place())
		}
		if w, err := f.deleteWorkload(ctx, object); err != nil {
			return nil, err
		} else if w != nil {
			latest[object] = w
		}
	}
	f.autoscale(ctx, latest, o.autoscalers)
	for _, w := range slices.SortedFunc(maps.Values(latest), compareWorkloads) {
		if f.accepts(ctx, o, w) {
			o.add(w)
		}
	}
	return o, nil
}

func compareWorkloads(a, b *workload) int { return cmp.Compare(a.String(), b.String()) }

// sort returns a manifest decoded if it is a workload or a PDB to apply. Any other it files, and returns nil.
func (o *others) sort(m Manifest, namespace string) client.Object {
	if refusal, removed := removedVersion(m, namespace); removed {
		o.refused = append(o.refused, refusal)
		return nil
	}
	kind := identify(m.Content).Kind
	written := cmp.Or(workloads.Blank(m.Content, workloads.Kinds), workloads.Blank(m.Content, supportingKinds), blankAutoscaler(m.Content))
	if written == nil || uncounted[kind] != "" {
		o.unapplied = append(o.unapplied, identify(m.Content))
	}
	if written == nil {
		return nil
	}
	// The library's error quotes the manifest.
	if decodeIn(namespace, m, written) != nil {
		o.unread = append(o.unread, fmt.Sprintf("%s: %s: the API server would not take it as it is written.", m.place(), objectOf(written)))
		// A later step may yet put a value in the place of a variable.
		if !manifest.HasPlaceholder(string(lo.Must(json.Marshal(m.Content)))) {
			o.refused = append(o.refused, Refusal{Object: objectOf(written), File: m.File, Line: m.Line, Message: "A field has a value of the wrong type or form."})
		}
		return nil
	}
	switch skipped, _ := workloads.Hook(written); {
	case skipped:
	case kind == kindAutoscaler:
		o.autoscalers.add(written)
	case slices.Contains(PlayedKinds(), kind):
		return written
	default:
		o.supporting = append(o.supporting, written)
	}
	return nil
}

func (o *others) add(w *workload) {
	switch {
	case w.Kind == kindDaemonSet:
		if slices.ContainsFunc(w.outcomes, w.placesOtherwise) {
			o.daemonSets = append(o.daemonSets, w)
		}
	case w.changesKarpenter():
		o.controllers = append(o.controllers, w.Object)
		return
	case w.makesPods():
		o.workloads = append(o.workloads, w)
	}
	o.all = append(o.all, w)
}

func (w *workload) refusal(fault workloads.Fault) Refusal {
	refusal := w.source.refusal(fault.Field, fault.Message)
	refusal.Object = w.Object
	return refusal
}

// doubts are the reasons for which a node that would stay may not, and that no simulation can settle.
func (o *others) doubts(node Node) []Reason {
	var reasons []Reason
	for _, controller := range o.controllers {
		reasons = append(reasons, Reason{Object: controller, Field: "spec.template.spec.containers", Action: Unknown,
			Message: "The input changes Karpenter's image or settings, and a plan holds only for the controller that is running. Apply that first, and plan the rest."})
	}
	for _, own := range []diagnose.Object{diagnose.Claim(node.NodeClaim), diagnose.Node(node.Name)} {
		if own.Name != "" && slices.Contains(o.unapplied, own) {
			reasons = append(reasons, Reason{Object: own, Field: "metadata", Action: Unknown,
				Message: "The input has this object, which a plan does not apply. Its labels, annotations and taints decide whether it drifts."})
		}
	}
	if node.Action == Edit && len(o.unread) > 0 {
		reasons = append(reasons, Reason{Object: diagnose.Pool(node.NodePool), Field: syncField, Action: Unknown,
			Message: "Whether it is edited in place turns on DaemonSets and pods, and the input has a document that could not be read: " + o.unread[0]})
	}
	return reasons
}

// judgeWithOthers judges every claim under the whole input. judge is for the pools and classes.
func (f *fleet) judgeWithOthers(judge func(*fleet, []*karpv1.NodeClaim) ([]Node, error)) ([]Node, error) {
	o := f.others
	nodes, err := judge(f.seeing(o.applied(f, 0)), f.claims)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(o.daemonSets, func(w *workload) bool { return len(w.outcomes) > 1 }) {
		otherwise, err := judge(f.seeing(o.applied(f, 1)), f.claims)
		if err != nil {
			return nil, err
		}
		nodes = reconcile(f.claims, nodes, otherwise, because(
			"A DaemonSet's manifest leaves out a field, and the cluster does not record whether applying it removes that. Write the field out, or set it to null."))
	}
	// Nothing orders an edit in place with the rest of an apply, so it must also be safe at the moments in between.
	type moment struct {
		occurs  bool
		cluster client.Reader
		message string
	}
	for _, m := range []moment{
		{len(o.daemonSets) > 0, f.snapshot, "It is edited in place only if the input's DaemonSets have rolled out by then. Apply those first."},
		{len(o.workloads) > 0, o.withNewPods(f), "The input creates or changes a workload whose new pods may reach the node before the edit does."},
	} {
		edited := lo.Filter(lo.Range(len(nodes)), func(i, _ int) bool { return m.occurs && nodes[i].Action == Edit })
		claims := lo.Map(edited, func(i, _ int) *karpv1.NodeClaim { return f.claims[i] })
		then, err := judge(f.seeing(m.cluster), claims)
		if err != nil {
			return nil, err
		}
		for n, node := range reconcile(claims, lo.Map(edited, func(i, _ int) Node { return nodes[i] }), then, because(m.message)) {
			nodes[edited[n]] = node
		}
	}
	for i, node := range nodes {
		if doubts := o.doubts(node); len(doubts) > 0 && !node.Action.Loses() {
			nodes[i] = node.withReasons(doubts)
		}
	}
	return nodes, nil
}

func because(message string) uncertainty {
	return func(claim *karpv1.NodeClaim) []Reason {
		return []Reason{{Object: diagnose.Pool(apis.PoolName(claim)), Field: syncField, Action: Unknown, Message: message}}
	}
}

// notes say what was not counted.
func (o *others) notes() []string {
	var notes []string
	for _, controller := range o.controllers {
		notes = append(notes, fmt.Sprintf("Not counted: %s, which changes Karpenter itself.", controller))
	}
	// One note for each bearing keeps them within the lines that are shown.
	for _, alike := range lo.PartitionBy(o.unapplied, func(object diagnose.Object) string { return uncounted[object.Kind] }) {
		kinds := lo.Uniq(lo.Map(alike, func(object diagnose.Object, _ int) string { return object.Kind }))
		note := fmt.Sprintf("Not counted: %s of kind %s", text.Count(len(alike), "object"), text.Series(kinds, len(uncounted), "and"))
		if bearing := uncounted[alike[0].Kind]; bearing != "" {
			note += ", which " + bearing
		}
		notes = append(notes, note+".")
	}
	for _, unread := range o.unread {
		notes = append(notes, "Not counted: "+unread)
	}
	return notes
}
