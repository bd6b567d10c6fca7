package nodemetrics

import (
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

func TestConditionsTakeUpstreamsNamesAndComeBackLater(t *testing.T) {
	g, named := NewWithT(t), metav1.ObjectMeta{Name: "a"}
	kube := fake.NewClientBuilder().WithObjects(&corev1.Node{ObjectMeta: named}, &karpv1.NodeClaim{ObjectMeta: named}).Build()
	nodes := status.NewGenericObjectController[*corev1.Node](kube, &record.FakeRecorder{})
	claims := status.NewController[*karpv1.NodeClaim](kube, &record.FakeRecorder{})
	neverStarted := lo.Must(manager.New(&rest.Config{Host: "127.0.0.1:1"}, manager.Options{}))

	for upstream, paced := range map[controller.Controller]Conditions{nodes: OfNodes(nodes), claims: OfClaims(claims)} {
		g.Expect(upstream.Register(t.Context(), neverStarted)).To(Succeed())
		g.Expect(paced.Register(t.Context(), neverStarted)).To(MatchError(ContainSubstring("already exists")))

		request := reconcile.Request{NamespacedName: client.ObjectKey{Name: "a"}}
		g.Expect(paced.upstream.Reconcile(t.Context(), request)).To(HaveField("RequeueAfter", 10*time.Second))
		g.Expect(paced.Reconcile(t.Context(), request)).To(HaveField("RequeueAfter", 30*time.Second))
		request.Name = "gone"
		g.Expect(paced.Reconcile(t.Context(), request)).To(BeZero())
	}
}
