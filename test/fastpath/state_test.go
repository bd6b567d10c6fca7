package fastpath

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"
	"sigs.k8s.io/karpenter/pkg/state/cost"

	"github.com/plumbline/plumbline/internal/controller/disruption"
	"github.com/plumbline/plumbline/test/environment"
)

func TestTheClusterStateLosesOnlyManagedFields(t *testing.T) {
	g, f := NewWithT(t), newFleet(t, 1)
	node := f.node(f.poolOf("main", "m5.large"), "m5.large", 0)
	claim := ofType[*karpv1.NodeClaim](f)[0]
	node.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubelet"}}
	claim.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "karpenter"}}
	r := f.open()

	stateThrough := func(kube client.Client) *state.StateNode {
		cluster := state.NewCluster(r.Clock, r.Kube, r.Provider)
		claims := informer.NewNodeClaimController(kube, r.Provider, cluster, cost.NewClusterCost(r.ctx, r.Provider, r.Kube))
		lo.Must(claims.Reconcile(r.ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(claim)}))
		lo.Must(informer.NewNodeController(kube, cluster).Reconcile(r.ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(node)}))
		return cluster.DeepCopyNodes()[0]
	}
	ours, stock := stateThrough(disruption.StateClient{Client: r.Kube}), stateThrough(r.Kube)

	g.Expect(stock.Node.ManagedFields).To(HaveLen(1), "other readers still get them")
	g.Expect(stock.NodeClaim.ManagedFields).To(HaveLen(1))
	stock.Node.ManagedFields, stock.NodeClaim.ManagedFields = nil, nil
	g.Expect(ours).To(Equal(stock))
}

// If this fails, see whether that code has its object from the cluster state, which disruption.StateClient fills.
func TestUpstreamReadsNoManagedFields(t *testing.T) {
	g, paths := NewWithT(t), lo.Must(environment.FindPaths(t.Context()))
	for _, module := range []string{paths.Core, paths.Provider} {
		source := os.DirFS(module)
		g.Expect(fs.WalkDir(source, "pkg", func(path string, _ fs.DirEntry, err error) error {
			if err == nil && filepath.Ext(path) == ".go" && !strings.HasSuffix(path, "_test.go") {
				g.Expect(strings.Contains(string(lo.Must(fs.ReadFile(source, path))), "ManagedFields")).To(BeFalse(), path)
			}
			return err
		})).To(Succeed())
	}
}
