package cli

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

// twoPools has a sound pool with the node "good", and the pool "other" with the node "bad", for a test to spoil.
type twoPools struct {
	*fleettest.Fleet
	other *karpv1.NodePool
	// running is on the node "bad", and pending is in the namespace "other".
	running, pending *corev1.Pod
	overflowing      bool
}

func newTwoPools() *twoPools {
	c := &twoPools{Fleet: fleettest.New(fleettest.Catalog()), pending: pendingPod("other", "waiting", "waiting", "1")}
	c.Pod(c.Node(c.Pool("main"), "good", "m5.2xlarge", fleettest.Zones[0]), "web", "cpu=1").Spec.NodeSelector = map[string]string{karpv1.NodePoolLabelKey: "main"}
	c.other = c.Pool("other")
	c.running = c.Pod(c.Node(c.other, "bad", "m5.2xlarge", fleettest.Zones[0]), "db", "cpu=1")
	c.Objects = append(c.Objects, c.pending, pendingPod("shop", "cart", "cart", "1"))
	return c
}

// mount gives both pods a claim. With a nil spec, the claim does not exist.
func (c *twoPools) mount(spec *corev1.PersistentVolumeClaimSpec) {
	for _, pod := range []*corev1.Pod{c.running, c.pending} {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
		if spec != nil {
			c.Objects = append(c.Objects, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "data"}, Spec: *spec})
		}
	}
}

func (c *twoPools) reader() client.Reader {
	cluster := fake.NewClientBuilder().WithObjects(c.Objects...).
		WithIndex(&corev1.Event{}, "involvedObject.kind", func(client.Object) []string { return nil }).
		WithIndex(&corev1.Event{}, "involvedObject.name", func(client.Object) []string { return nil }).
		WithIndex(&corev1.Event{}, "reason", func(client.Object) []string { return nil }).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).Build()
	if c.overflowing {
		return overflowingPool{cluster}
	}
	return cluster
}

// overflowingPool gives the pool "other" a duration that its CRD admits, and Go does not.
type overflowingPool struct{ client.Reader }

func (r overflowingPool) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	err := r.Reader.List(ctx, into, options...)
	switch list := into.(type) {
	case *karpv1.NodePoolList:
		return errors.New(`time: invalid duration "9999999h"`)
	case *unstructured.UnstructuredList:
		if i := slices.IndexFunc(list.Items, func(item unstructured.Unstructured) bool {
			return item.GetKind() == "NodePool" && item.GetName() == "other"
		}); i >= 0 {
			lo.Must0(unstructured.SetNestedField(list.Items[i].Object, "9999999h", "spec", "template", "spec", "expireAfter"))
		}
	}
	return err
}

func TestOneBadObjectCostsOnlyItsOwnAnswer(t *testing.T) {
	fewTypes := filepath.Join(t.TempDir(), "types.json")
	m5 := lo.Filter(catalog.InstanceTypes(), func(info ec2types.InstanceTypeInfo, _ int) bool {
		return strings.HasPrefix(string(info.InstanceType), "m5.")
	})
	lo.Must0(os.WriteFile(fewTypes, lo.Must(json.Marshal(map[string]any{"InstanceTypes": m5})), 0o600))
	badSelector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "not a value"}}
	for name, c := range map[string]struct {
		spoil func(*twoPools)
		// good is the verdict on the sound node, and said has words that each command must print.
		good string
		said map[string]string
	}{
		"a volume is gone": {func(c *twoPools) { c.mount(&corev1.PersistentVolumeClaimSpec{VolumeName: "lost-pv"}) }, "Replace",
			map[string]string{"why -A": "lost-pv", "why node/bad": lo.Ternary(line.Built.Name == "1.14", "", "lost-pv")}}, // 1.14 moves such a pod.
		"a claim is gone": {func(c *twoPools) { c.mount(nil) }, "Replace", nil},
		"a StorageClass is gone": {func(c *twoPools) { c.mount(&corev1.PersistentVolumeClaimSpec{StorageClassName: new("lost-class")}) }, "Replace",
			map[string]string{"why -A": "lost-class"}},
		"a pool's class is gone": {func(c *twoPools) { c.other.Spec.Template.Spec.NodeClassRef.Name = "lost-class" }, "Replace", map[string]string{"check": "lost-class"}},
		"a pool names no class":  {func(c *twoPools) { c.other.Spec.Template.Spec.NodeClassRef = nil }, "Replace", map[string]string{"check": "no nodeClassRef"}},
		"a pod's selector does not parse": {func(c *twoPools) {
			c.pending.Spec.Affinity = fleettest.Apart("waiting", corev1.LabelHostname)
			c.pending.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].NamespaceSelector = badSelector
		}, "Unknown", nil},
		"a budget's selector does not parse": {func(c *twoPools) {
			c.Objects = append(c.Objects, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "old"}, Spec: policyv1.PodDisruptionBudgetSpec{Selector: badSelector}})
		}, "Keep", map[string]string{"why nodes": "PodDisruptionBudget other/old is not one that Karpenter can use"}},
		"a pool does not decode": {func(c *twoPools) { c.overflowing = true }, "Replace",
			map[string]string{"why -A": "9999999h", "why node/bad": "9999999h", "check": "9999999h", "zones": "9999999h", "plan --delete nodepool/main": "9999999h"}},
		"a class has an alias that upstream exits on": {func(c *twoPools) {
			class := c.Class.DeepCopy()
			class.Name, class.Spec.AMISelectorTerms[0].Alias = "twice", "al2023@v1@v2"
			c.Objects, c.other.Spec.Template.Spec.NodeClassRef.Name = append(c.Objects, class), class.Name
		}, "Replace", map[string]string{"why nodes": "more than one @", "check": "more than one @"}},
	} {
		t.Run(name, func(t *testing.T) {
			g, cluster := NewWithT(t), newTwoPools()
			c.spoil(cluster)
			reader := cluster.reader()
			run := func(args string) result {
				if args == "zones" {
					return execute(t, reader, "", args)
				}
				return execute(t, reader, "", append(strings.Fields(args), "--instance-types", fewTypes)...)
			}
			for _, args := range []string{"why -A", "why nodes", "why node/bad", "plan --delete nodepool/main", "plan --delete nodepool/other", "check", "zones"} {
				got := run(args)
				g.Expect(got.Code).NotTo(Equal(exitFailed), "%s: %s", args, got.Stderr)
				g.Expect(got.Stdout+got.Stderr).To(ContainSubstring(c.said[args]), args)
			}
			g.Expect(run("why cart -n shop")).To(HaveField("Code", exitClean))
			var nodes whyNodesReport
			g.Expect(json.Unmarshal([]byte(run("why node/good -o json").Stdout), &nodes)).To(Succeed())
			g.Expect(nodes.Nodes).To(ConsistOf(HaveField("Verdict", BeEquivalentTo(c.good))))
		})
	}
}
