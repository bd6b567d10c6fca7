package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	kindDaemonSet = "DaemonSet"

	bearsOnFit   = "can change where a pod fits, and so which pods are stranded"
	bearsOnSizes = "can change the pods that are made from now on"
	bearsOnAll   = "can stand for any object: plan what it renders"
)

// uncounted has the kinds that a plan does not apply, and what it may miss for that. None of them drifts a node.
var uncounted = map[string]string{
	"PodDisruptionBudget": "can change which nodes are blocked",
	"NodeOverlay":         bearsOnFit, "StorageClass": bearsOnFit, "PersistentVolume": bearsOnFit, "PersistentVolumeClaim": bearsOnFit,
	"LimitRange": bearsOnSizes, "RuntimeClass": bearsOnSizes, "PriorityClass": bearsOnSizes, "MutatingWebhookConfiguration": bearsOnSizes, "MutatingAdmissionPolicy": bearsOnSizes,
	"HelmRelease": bearsOnAll, "Application": bearsOnAll, "ApplicationSet": bearsOnAll,
}

// OtherKinds are those that bear on a plan, besides Karpenter's own.
func OtherKinds() []string {
	workloads := lo.MapToSlice(workloadKinds, func(kind metav1.TypeMeta, _ client.Object) string { return kind.Kind })
	return slices.Concat(workloads, lo.Keys(uncounted), []string{diagnose.KindNode})
}

// others are the objects of the input that are neither pools nor classes.
type others struct {
	// daemonSets and workloads are those that change.
	daemonSets, workloads []*workload
	// controllers are Karpenter's own Deployments, if they change.
	controllers []diagnose.Object
	// unapplied are all that the plan does not apply, and unread says of each document that it could not read why.
	unapplied []diagnose.Object
	unread    []string
}

// readOthers takes unplanned for the objects of Karpenter's other kinds.
func (f *fleet) readOthers(ctx context.Context, change Change, unplanned []diagnose.Object) (*others, error) {
	o := &others{unapplied: slices.Clone(unplanned), unread: slices.Clone(change.Unread)}
	// Of two manifests for one object, kubectl leaves the later.
	latest, unlisted := map[diagnose.Object]*workload{}, map[string]bool{}
	for _, m := range change.Others {
		written, isWorkload := blankWorkload(m.Content)
		if !isWorkload {
			o.unapplied = append(o.unapplied, identify(m.Content))
			continue
		}
		content := unstructured.Unstructured{Object: runtime.DeepCopyJSON(m.Content)}
		content.SetNamespace(cmp.Or(content.GetNamespace(), change.Namespace, metav1.NamespaceDefault))
		key := client.ObjectKeyFromObject(&content)
		w := &workload{Object: diagnose.Object{Kind: content.GetKind(), Name: key.String()}}
		if live := written.DeepCopyObject().(client.Object); !unlisted[w.Kind] {
			switch err := f.snapshot.Get(ctx, key, live); {
			case err == nil:
				w.live = live
			case snapshot.IsReadFailure(err) && w.Kind == kindDaemonSet:
				return nil, snapshot.ListError("DaemonSets", err)
			case snapshot.IsReadFailure(err):
				unlisted[w.Kind] = true
			}
		}
		if snapshot.Decode(content.Object, written) != nil || w.apply(content.Object, written) != nil {
			o.unread = append(o.unread, fmt.Sprintf("%s:%d: %s: %v.", m.File, m.Line, w.Object, errUnmergeable))
			continue
		}
		latest[w.Object] = w
	}
	for _, w := range slices.SortedFunc(maps.Values(latest), func(a, b *workload) int { return cmp.Compare(a.String(), b.String()) }) {
		o.add(w)
	}
	return o, nil
}

func (o *others) add(w *workload) {
	switch {
	case w.Kind == kindDaemonSet:
		if slices.ContainsFunc(w.outcomes, w.placesOtherwise) {
			o.daemonSets = append(o.daemonSets, w)
		}
	case w.changesKarpenter():
		o.controllers = append(o.controllers, w.Object)
	case w.changed:
		o.workloads = append(o.workloads, w)
	}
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

// notes say what was counted, and what was not.
func (o *others) notes() []string {
	var notes []string
	names := func(workloads []*workload) string {
		return text.Series(lo.Map(workloads, func(w *workload, _ int) string { return w.String() }), 4, "and")
	}
	if len(o.daemonSets) > 0 {
		notes = append(notes, fmt.Sprintf("The plan counts %s as the input has it.", names(o.daemonSets)))
	}
	if len(o.workloads) > 0 {
		notes = append(notes, fmt.Sprintf("The input creates or changes %s. Whether a pod that does not exist yet would get a node is not counted.", names(o.workloads)))
	}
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
