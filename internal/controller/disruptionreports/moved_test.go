package disruptionreports

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/controller/intercept/deletions"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

func TestARemovalNamesTheWorkloadsThatHaveLeft(t *testing.T) {
	g, f, ctx := NewWithT(t), New(Catalog()), t.Context()
	m := f.Node(f.Pool("main"), "a", "m5.large", Zones[0])
	drained := templatetest.Cluster(f.Objects...)
	f.Pod(m, "agent").OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", Controller: new(true)}}
	for i := range 80 {
		f.Pod(m, fmt.Sprint("p", i)).OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: fmt.Sprint("j", 10+i/2), Controller: new(true)}}
	}
	controller := NewRemovalController(templatetest.Cluster(f.Objects...), clock.RealClock{}, deletions.NewWitness())
	m.Claim.DeletionTimestamp = new(metav1.Now())
	controller.notePods(ctx, m.Claim)
	controller.kube = drained
	controller.notePods(ctx, m.Claim)
	controller.report(ctx, m.Claim)
	event := <-controller.waiting
	g.Expect(event.Message).To(HaveSuffix(" It moved Job shop/j10, Job shop/j11, Job shop/j12, Job shop/j13, Job shop/j14 and 35 more."))
	g.Expect(strings.Split(event.Annotations[apis.MovedAnnotation], ",")).To(HaveLen(mostRecorded))
	g.Expect(controller.moved).To(BeEmpty())
}
