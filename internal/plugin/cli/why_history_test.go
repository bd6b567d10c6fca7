package cli

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// story is a fleet with events. Its times are minutes old, so that a slow run words them alike.
type story struct {
	*fleettest.Fleet
	pool *karpv1.NodePool
	now  time.Time
}

func newStory() *story {
	f := fleettest.New(fleettest.Catalog())
	return &story{f, f.Pool("main"), time.Now().Truncate(time.Second)}
}

func (s *story) event(age time.Duration, kind, name, reason, message string) *corev1.Event {
	e := &corev1.Event{Namespace: lo.Ternary(kind == "Pod", "shop", "default"), Name: fmt.Sprint("event-", len(s.Objects)), Reason: reason, Message: message,
		InvolvedObject: corev1.ObjectReference{Kind: kind, Name: name, UID: types.UID(name)}, LastTimestamp: metav1.NewTime(s.now.Add(-age))}
	s.Objects = append(s.Objects, e)
	return e
}

func (s *story) expect(t *testing.T, code int, want string, args ...string) {
	t.Helper()
	got := execute(t, s.Reader(), "", append([]string{"why", "-n", "shop"}, args...)...)
	NewWithT(t).Expect(got.Stdout + got.Stderr).To(MatchRegexp(want))
	NewWithT(t).Expect(got.Code).To(Equal(code), got.Stdout)
}

func TestWhySaysWhenANodeExpiresAndWhyItIsDeleted(t *testing.T) {
	s := newStory()
	s.pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}}
	node := func(name, expireAfter string, deleted bool) fleettest.Machine {
		m := s.Node(s.pool, name, "m5.large", fleettest.Zones[0])
		if m.Claim.Spec.ExpireAfter = karpv1.MustParseNillableDuration(expireAfter); deleted {
			m.Claim.DeletionTimestamp = new(metav1.NewTime(s.now.Add(-10 * time.Minute)))
		}
		return m
	}
	node("old", "732h", false).Drift(drift.PoolHash)
	node("expired", "1h", true)
	node("spot", "Never", true)
	node("other", "Never", true)
	s.event(10*time.Minute, "NodeClaim", "spot-claim", "SpotInterrupted", "Spot interruption warning was triggered")
	s.event(8*time.Minute, "NodeClaim", "spot-claim", "InstanceTerminating", "Instance is terminating")
	s.event(8*time.Minute, "NodeClaim", "other-claim", "InstanceTerminating", "Instance is terminating")

	s.expect(t, exitFindings, `Expiry It expires in 29d, at .* UTC, by its own expireAfter of 30d. .* whatever the pool's budgets say. .* reaches only new nodes.`, "node/old")
	s.expect(t, exitFindings, `^expired: It is being deleted, and is stuck.\n  Cause (?s:.*)\n  Began  \S+ ago \(Expired\). It reached its expireAfter`, "node/expired")
	s.expect(t, exitFindings, `^spot: It is being deleted. EC2 sent a spot interruption warning, and was due to take the instance \S+ ago.\n`, "node/spot")
	s.expect(t, exitFindings, `\(Manual\). It was healthy, .* most likely a person or another program deleted it.* It has no terminationGracePeriod`, "node/other")
	node("down", "Never", true).Node.Status.Conditions = nil
	s.expect(t, exitFindings, `no event says why. It has no terminationGracePeriod`, "node/down")
	s.event(8*time.Minute, "NodeClaim", "other-claim", "TerminatingOnInterruption", "Interruption triggered termination for the NodeClaim")
	s.expect(t, exitFindings, `\(InstanceGone\). Its instance was terminated outside Karpenter`, "node/other")
}

func TestWhyDoesNotPromiseAReplacementThatKeepsFailing(t *testing.T) {
	s := newStory()
	s.Pod(s.Node(s.pool, "a", "m5.2xlarge", fleettest.Zones[0]), "web", "cpu=1")
	fail := func(claim string, age time.Duration) {
		s.event(age, "NodeClaim", claim, "DisruptionLaunching", "Launching NodeClaim: Underutilized")
		s.event(age, "NodeClaim", claim, "InsufficientCapacityError", "NodeClaim "+claim+" event: creating instance, insufficient capacity")
	}
	fail("main-bbbbb", 9*time.Minute)
	s.expect(t, exitClean, `Nothing holds it`, "node/a")
	fail("main-ccccc", 6*time.Minute)
	s.expect(t, exitClean, `(?s)^a: [^\n]*replacements keep failing.*The last 2 replacements in NodePool main failed.*no event says which node.*insufficient capacity.`, "node/a")
	s.event(3*time.Minute, "NodeClaim", "main-ddddd", "DisruptionLaunching", "Launching NodeClaim: Underutilized")
	s.event(2*time.Minute, "NodeClaim", "main-ddddd", "Registered", "Status condition transitioned, Type: Registered, Status: Unknown -> True, Reason: Registered")
	s.expect(t, exitClean, `Nothing holds it`, "node/a")
}

func TestWhyTellsOfEvictions(t *testing.T) {
	s := newStory()
	s.Objects = append(s.Objects, &appsv1.Deployment{Namespace: "shop", Name: "web",
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}}})
	for _, pod := range []string{"web-59bf65f5c-8hr2k", "web-59bf65f5c-zzzzz", "web-api-59bf65f5c-8hr2k"} {
		s.event(3*time.Minute, "Pod", pod, "Evicted", "Evicted pod: Underutilized")
		s.event(3*time.Minute, "Pod", pod, "Killing", "Stopping container main").Source.Host = "a"
	}
	s.event(5*time.Minute, "Pod", "web-59bf65f5c-bbbbb", "Evicted", "Evicted pod: Forceful Termination")
	s.event(40*time.Minute, "Pod", "web-59bf65f5c-bbbbb", "Scheduled", "Successfully assigned shop/web-59bf65f5c-bbbbb to b")
	s.event(5*time.Minute, "Node", "b", "SpotInterrupted", "Spot interruption warning was triggered")
	s.event(9*time.Minute, "NodePool", "main", apis.ReasonNodeRemoved, "Node c was removed: InstanceGone. It was terminated. It moved Deployment shop/web.").Annotations = map[string]string{
		apis.RemovedNodeAnnotation: "c", apis.RemovalAnnotation: "InstanceGone", apis.MovedAnnotation: "Deployment shop/cart,Deployment shop/web"}
	s.Pod(s.Node(s.pool, "d", "m5.large", fleettest.Zones[0]), "db-0").DeletionTimestamp = new(metav1.NewTime(s.now))
	s.event(time.Minute, "Pod", "db-0", "Evicted", "Evicted pod: Drifted")

	s.expect(t, exitClean, `Evicted:\n  - \S+ ago: web-59bf65f5c-8hr2k and 1 more, from node a: Consolidated. .*\n`+
		`  - \S+ ago: web-59bf65f5c-bbbbb, from node b: SpotInterrupted. .*\n  - \S+ ago: its pods, from node c: InstanceGone. It was terminated.\n  Next   .* why node/a\n$`, "deploy/web")
	s.expect(t, exitClean, `^shop/web-59bf65f5c-bbbbb no longer exists.\n\nEvicted:\n.*from node b: SpotInterrupted.*\n$`, "pod/web-59bf65f5c-bbbbb")
	s.expect(t, exitClean, `^shop/db-0: The pod was evicted from node d.\n\nEvicted:\n.*: Drifted.\n$`, "db-0")
	s.expect(t, exitClean, `(?s)Evicted:.*the controller's log adds to events: a snapshot does not hold it`, "deploy/web", "--since", "24h")
	s.expect(t, exitFailed, `not found`, "web-59bf65f5c-ccccc")
	s.expect(t, exitFailed, `--since must not be negative`, "deploy/web", "--since=-1h")
}

func TestWhyKnowsChurn(t *testing.T) {
	s := newStory()
	run := func(i int, age time.Duration) {
		claim := fmt.Sprint("main-bbbb", i)
		s.event(age, "Pod", fmt.Sprintf("report-2997900%d-8hr2k", i), "Nominated", "Pod should schedule on: nodeclaim/"+claim)
		s.event(age, "NodeClaim", claim, "Launched", "Status condition transitioned, Type: Launched, Status: Unknown -> True, Reason: Launched")
		s.event(age-50*time.Second, "NodeClaim", claim, "DisruptionTerminating", "Disrupting NodeClaim: Empty")
	}
	run(0, 10*time.Minute)
	run(2, 8*time.Minute)
	s.expect(t, exitClean, `\nnodepool/main: At least 2 nodes went`, "nodepool/main")
	run(4, 6*time.Minute)
	s.Node(s.pool, "young", "m5.large", fleettest.Zones[0]).Claim.CreationTimestamp = metav1.NewTime(s.now.Add(-4 * time.Minute))
	for _, target := range []string{"nodepool/main", "nodes", "node/young", "nodeclaim/main-bbbb4"} {
		s.expect(t, exitClean, `^nodepool/main: It is churning. At least 3 nodes went since .* median life was 50s.\n  Cause .* within 70s .* consolidateAfter \(0s\) .*\n`+
			`  Fix .* to 2m. .*\n +Not rehearsed: .* cannot show churn.\n +kubectl patch nodepool main .*"2m".*\n  Came   for CronJob shop/report \(3\)\n  Went   as Empty \(3\)\n`, target)
	}
}

func TestWhyTellsALoopOfConsolidationFromAGapBetweenPods(t *testing.T) {
	s := newStory()
	for i := range 4 {
		claim, age := fmt.Sprint("main-bbbb", i), time.Duration(20-4*i)*time.Minute
		s.event(age, "NodeClaim", claim, "DisruptionLaunching", "Launching NodeClaim: Underutilized")
		s.event(age-3*time.Minute, "NodeClaim", claim, "DisruptionTerminating", "Disrupting NodeClaim: Empty")
	}
	s.expect(t, exitClean, `Cause  Consolidation keeps removing the nodes that it has just launched`, "nodepool/main")
}

func TestWhyReadsFromItsAgeWhyTheOfficialControllerRemovedANode(t *testing.T) {
	s := newStory()
	s.pool.Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration("12m")
	for claim, life := range map[string]time.Duration{"main-aged": 12*time.Minute + 5*time.Second, "main-young": 5 * time.Minute} {
		s.event(20*time.Minute, "NodeClaim", claim, "Launched", "Status: Unknown -> True")
		s.event(19*time.Minute, "NodeClaim", claim, "Registered", "Status: Unknown -> True")
		s.event(20*time.Minute-life, "NodeClaim", claim, "Finalized", "Finalized karpenter.sh/termination")
	}
	s.expect(t, exitClean, `Went   as Expired \(1\), Manual \(1\)`, "nodepool/main")
	s.expect(t, exitClean, `no longer exists.\n\nRecent removals:\n.*Expired. It had reached its pool's expireAfter of 12m`, "nodeclaim/main-aged")
}

func TestWhyBlamesTheAnnotationThatLeavesANodesZoneOut(t *testing.T) {
	s := newStory()
	s.Node(s.pool, "a", "m5.large", fleettest.Zones[0]).Drift(drift.Subnet)
	s.Class.Status.Subnets = s.Class.Status.Subnets[1:]
	s.expect(t, exitClean, `Drift .* spec.subnetSelectorTerms of EC2NodeClass main now selects`, "node/a")
	s.Class.Annotations[apis.ZoneIDsAnnotation] = "use1-az2,use1-az4"
	s.expect(t, exitClean, `Drift  The node is in us-east-1a \(use1-az1\), and the annotation plumbline/zone-ids .* keeps only use1-az2, use1-az4`, "node/a")
}
