package deletions_test

import (
	"testing"
	"time"

	interruptionevents "github.com/aws/karpenter-provider-aws/pkg/controllers/interruption/events"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	disruptionevents "sigs.k8s.io/karpenter/pkg/controllers/disruption/events"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/expiration"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/garbagecollection"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	deprovisioning "sigs.k8s.io/karpenter/pkg/controllers/static/deprovisioning"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/controller/intercept/deletions"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/upstream/upstreamtest"
)

func newClaim() *karpv1.NodeClaim {
	claim, _ := templatetest.Launch(templatetest.Pool(apis.Report))
	claim.Finalizers, claim.Spec.ExpireAfter = []string{karpv1.TerminationFinalizer}, karpv1.MustParseNillableDuration("1h")
	claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, "Empty", "Empty")
	return claim
}

func removal(w *deletions.Witness, claim *karpv1.NodeClaim) nodecause.Removal {
	deletion := w.Take(claim.UID)
	deletion.Witnessed = true
	return lo.T2(nodecause.WhyRemoved(claim, deletion, time.Now())).A
}

// This runs one of Karpenter's real controllers, so it fails if they stop naming themselves in their calls.
func TestTheFirstControllerToDeleteAClaimIsNoted(t *testing.T) {
	g, w, claim := NewWithT(t), deletions.NewWitness(), newClaim()
	kube := clientOf(w, templatetest.Cluster(claim))
	g.Expect(expiration.NewController(clock.RealClock{}, kube, templatetest.Cloud{}).Reconcile(t.Context(), claim)).Error().NotTo(HaveOccurred())
	g.Expect(kube.Delete(injection.WithControllerName(t.Context(), "interruption"), claim)).To(Succeed())
	g.Expect(removal(w, claim)).To(Equal(nodecause.RemovedExpired))
	g.Expect(removal(w, claim)).To(Equal(nodecause.RemovedManually), "it is forgotten")

	g.Expect(clientOf(w, templatetest.Cluster()).Delete(t.Context(), claim)).NotTo(Succeed())
	g.Expect(w.Take(claim.UID).ByKarpenter).To(BeFalse(), "a call that fails does not count")
}

func TestUpstreamsNamesAreKnown(t *testing.T) {
	type warning func(*corev1.Node, *karpv1.NodeClaim) []events.Event
	type deleter struct {
		controller string
		warning    warning
		want       nodecause.Removal
	}
	repairs := lo.Map(upstreamtest.RepairControllers(), func(name string, _ int) deleter { return deleter{name, nil, nodecause.RemovedRepaired} })
	for _, c := range append(repairs, []deleter{
		{new(disruption.Queue).Name(), nil, nodecause.RemovedEmpty},
		{new(lifecycle.Controller).Name(), nil, nodecause.RemovedLaunchFailed},
		{new(garbagecollection.Controller).Name(), nil, nodecause.RemovedInstanceGone},
		{new(deprovisioning.Controller).Name(), nil, nodecause.RemovedScaledDown},
		{"interruption", interruptionevents.SpotInterrupted, nodecause.RemovedSpotInterrupted},
		{"interruption", interruptionevents.Stopping, nodecause.RemovedInstanceGone},
		{"interruption", interruptionevents.Terminating, nodecause.RemovedInstanceGone},
		{"interruption", interruptionevents.CapacityReservationInstanceInterrupted, nodecause.RemovedReservationEnded},
	}...) {
		g, w, claim, recorder := NewWithT(t), deletions.NewWitness(), newClaim(), &templatetest.Recorder{}
		if c.warning != nil {
			w.Recorder(recorder).Publish(c.warning(nil, claim)...)
			g.Expect(recorder.Take()).To(HaveLen(1), "the event is passed on")
		}
		g.Expect(clientOf(w, templatetest.Cluster(claim)).Delete(injection.WithControllerName(t.Context(), c.controller), claim)).To(Succeed())
		g.Expect(removal(w, claim)).To(Equal(c.want), c.controller)
	}
}

func TestARefusalIsNoted(t *testing.T) {
	g, w, claim := NewWithT(t), deletions.NewWitness(), newClaim()
	g.Expect(w.Refused(claim.UID)).To(BeFalse())
	w.Recorder(&templatetest.Recorder{}).Publish(disruptionevents.Blocked(nil, claim, "no room")...)
	g.Expect(w.Refused(claim.UID)).To(BeTrue())
}

type managerOf struct {
	manager.Manager
	kube client.Client
}

func (m managerOf) GetClient() client.Client { return m.kube }

func clientOf(w *deletions.Witness, inner client.Client) client.Client {
	return w.Manager(managerOf{kube: inner}).GetClient()
}
