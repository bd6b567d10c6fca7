package disruptionreports

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	disruptionevents "sigs.k8s.io/karpenter/pkg/controllers/disruption/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/controller/intercept/deletions"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

func messages(ctx context.Context, kube client.Reader) []string {
	var events corev1.EventList
	lo.Must0(kube.List(ctx, &events))
	return lo.Map(events.Items, func(event corev1.Event, _ int) string { return event.Message })
}

func TestOnlyAClaimThatIsUpAndMatchesItsClassGetsTheRecord(t *testing.T) {
	g, f := NewWithT(t), New(Catalog())
	pool := f.Pool("main")
	node := func(name string) *karpv1.NodeClaim { return f.Node(pool, name, "m5.large", Zones[0]).Claim }
	old := node("old")
	f.EditClass(func(spec *awsv1.EC2NodeClassSpec) { spec.Role = "other" })
	current, starting, future := node("current"), node("starting"), node("future")
	starting.StatusConditions().SetUnknown(karpv1.ConditionTypeInitialized)
	future.Annotations[apis.ClassRecordAnnotation] = `{"version":2}`
	kube := templatetest.Cluster(f.Objects...)
	for _, claim := range []*karpv1.NodeClaim{old, current, starting, future} {
		g.Expect(NewRecordController(kube, new("ca")).Reconcile(t.Context(), claim)).Error().NotTo(HaveOccurred())
		g.Expect(kube.Get(t.Context(), client.ObjectKeyFromObject(claim), claim)).To(Succeed())
		g.Expect(lo.T2(apis.ClassRecordOf(claim)).B).To(Equal(claim == current), claim.Name)
	}
	g.Expect(needsRecord(current)).To(BeFalse())
}

func TestADriftIsExplainedOnceForEachChange(t *testing.T) {
	g, f, ctx := NewWithT(t), New(Catalog()), instancetypes.WithDefaults(t.Context())
	m := f.Node(f.Pool("main"), "a", "m5.large", Zones[0])
	m.Drift(drift.Image)
	kube := templatetest.Cluster(f.Objects...)
	controller := NewDriftController(kube, clock.RealClock{})
	for _, image := range []string{"ami-2", "ami-2", "ami-3\x1b"} {
		f.Class.Status.AMIs[0].ID = image
		g.Expect(kube.Update(ctx, f.Class)).To(Succeed())
		g.Expect(controller.Reconcile(ctx, m.Claim)).To(HaveField("RequeueAfter", driftRecheck))
	}
	g.Expect(messages(ctx, kube)).To(ConsistOf(HaveSuffix("selects ami-2."), HaveSuffix(`selects ami-3\x1b.`)))
}

func TestARolloutLosesNoRemoval(t *testing.T) {
	g, f, ctx := NewWithT(t), New(Catalog()), t.Context()
	pool, failures := f.Pool("main"), 1
	kube := interceptor.NewClient(templatetest.Cluster(f.Objects...), interceptor.Funcs{
		Create: func(ctx context.Context, inner client.WithWatch, object client.Object, options ...client.CreateOption) error {
			err := inner.Create(ctx, object, options...)
			if failures--; failures == 0 {
				return errors.New("the answer was lost")
			}
			return err
		},
	})
	controller := NewRemovalController(kube, clock.RealClock{}, deletions.NewWitness())
	controller.writer.limiter.SetLimit(rate.Inf)
	controller.leadingSince = time.Now().Add(-time.Minute)
	for i := range 100 {
		claim := f.Node(pool, fmt.Sprint("n", i), "m5.large", Zones[0]).Claim
		claim.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(lo.Ternary(i == 0, -time.Hour, 0))))
		controller.report(ctx, claim)
	}
	go controller.send(ctx)
	g.Eventually(func() []string { return messages(ctx, kube) }, time.Minute).Should(And(HaveLen(100), ContainElements(
		HavePrefix("Node n0 of NodeClaim n0-claim (m5.large, on-demand, us-east-1a, 24h old) was removed: Unknown. Its deletion began before"),
		MatchRegexp("^Node n99 .* removed: Manual"))))
}

func TestEachNodeIsCountedOnce(t *testing.T) {
	g, f, witness := NewWithT(t), New(Catalog()), deletions.NewWitness()
	pool := f.Pool("main")
	nodes := lo.Times(5, func(i int) Machine { return f.Node(pool, fmt.Sprint("n", i), "m5.large", Zones[0]) })
	f.Budget("web", "web", 0)
	for _, m := range nodes[:2] {
		f.Pod(m, m.Node.Name).Labels["app"] = "web"
	}
	nodes[0].Node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
	nodes[1].Drift(drift.Image)
	nodes[2].Drift(drift.Image)
	witness.Recorder(&templatetest.Recorder{}).Publish(disruptionevents.Blocked(nil, nodes[2].Claim, "no room")...)
	nodes[3].Claim.StatusConditions().SetUnknown(karpv1.ConditionTypeInitialized)
	g.Expect(NewGauge(templatetest.Cluster(f.Objects...), clock.RealClock{}, witness).count(t.Context())).To(Equal(map[series]int{
		{"main", nodecause.Running, nodecause.DoNotDisrupt}: 1, {"main", nodecause.Running, nodecause.None}: 1,
		{"main", nodecause.Drifted, nodecause.PodDisruptionBudget}: 1, {"main", nodecause.Drifted, nodecause.Unknown}: 1,
	}))
}
