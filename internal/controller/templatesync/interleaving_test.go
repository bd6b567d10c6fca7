package templatesync

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// An editKind is an edit, and the pods that it is hardest on.
type editKind struct {
	name string
	edit func(*karpv1.NodeClaimTemplate)
	// picky makes a pod one that a node with the edit would not take.
	picky func(*corev1.Pod)
	// inPlace means that no node may drift for the edit.
	inPlace bool
}

var editKinds = []editKind{
	{"a taint", func(t *karpv1.NodeClaimTemplate) { addTaint(t, "new:NoSchedule") }, func(*corev1.Pod) {}, true},
	{"a selected label", relabel, func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"team": "a"} }, false},
	{"a volume's label", relabel, func(pod *corev1.Pod) { templatetest.Mount(pod, "data") }, false},
	{"a DaemonSet's label", func(t *karpv1.NodeClaimTemplate) { t.Labels["scan"] = "yes" }, nil, false},
	{"a label that nothing reads", relabel, nil, true},
}

// story is one seed's events in a world. They are the same under both controllers until the edit.
type story struct {
	*world
	editKind
	// fuse counts down the moments until the edit.
	fuse    int
	edited  bool
	drifted []string
}

func (s *story) begin() {
	pool := templatetest.Pool(apis.InPlace)
	pool.Spec.Template.Spec.Taints, pool.Spec.Template.Spec.Requirements = nil, nil
	pool.Spec.Disruption = karpv1.Disruption{
		ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, Budgets: []karpv1.Budget{{Nodes: "100%"}},
		ConsolidateAfter: karpv1.MustParseNillableDuration([]string{"0s", "Never"}[s.random.IntN(2)]),
	}
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeValidationSucceeded)
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
	claim, volume := templatetest.Volume("data", "team", "a")
	for _, object := range []client.Object{templatetest.Rehash(pool), claim, volume} {
		lo.Must0(s.api.Create(s.ctx, object))
	}
	if s.picky == nil {
		lo.Must0(s.api.Create(s.ctx, templatetest.DaemonSet("scan", "yes")))
	}
	s.duringValidation = func() { s.tick(); s.tick(); s.tick() }
	s.beforeDisruption, s.beforeNodeWrite = s.moment, s.slipIn
	s.restart()
	for range 2 + s.random.IntN(2) {
		s.scaleUp(2 + s.random.IntN(3))
		s.runNodes()
		s.runNodes()
		s.schedule()
	}
	s.syncTemplates()
	s.slowest, s.fuse = []int{1, 2, 2, 8}[s.random.IntN(4)], 1+s.random.IntN(8)
}

func (s *story) newWorkload(name string) {
	pod := templatetest.Pod("cpu=1")
	pod.Name, pod.Spec.NodeName = name, ""
	if s.picky != nil {
		s.picky(pod)
	}
	s.workloads = append(s.workloads, pod)
	s.runWorkloads()
}

func (s *story) scaleUp(pods int) {
	for range pods {
		s.newWorkload(s.world.name("web"))
	}
	s.provision()
}

// trouble starts something that moves pods.
func (s *story) trouble() {
	nodes := lo.Filter(s.nodes(), func(node *corev1.Node, _ int) bool { return node.Labels[karpv1.NodeInitializedLabelKey] != "" })
	if len(nodes) == 0 {
		return
	}
	node, claim := nodes[s.random.IntN(len(nodes))], &karpv1.NodeClaim{}
	lo.Must0(s.api.Get(s.ctx, client.ObjectKeyFromObject(node), claim))
	switch s.random.IntN(5) {
	case 0:
		s.scaleUp(1 + s.random.IntN(3))
	case 1, 2: // A scale-down leaves room, and something to consolidate.
		pods := podsOn(s.pods(), node)
		for _, pod := range pods[min(len(pods), s.random.IntN(2)):] {
			s.workloads = slices.DeleteFunc(s.workloads, func(workload *corev1.Pod) bool { return workload.Name == pod.Name })
			s.deletePod(pod)
		}
	case 3:
		claim.Annotations["drift"] = "AMIDrift"
		s.storeClaim(claim)
	case 4: // It expires.
		lo.Must0(s.api.Delete(s.ctx, claim))
		s.taintLeaving(node)
		s.runWorkloads()
		s.provision()
	}
}

// moment is one at which the edit may come. Our controller is then the first to see it.
func (s *story) moment() {
	if s.fuse--; s.fuse != 0 {
		return
	}
	pool := &listAll(s.world, &karpv1.NodePoolList{}).Items[0]
	s.edit(&pool.Spec.Template)
	lo.Must0(s.api.Update(s.ctx, templatetest.Rehash(pool)))
	s.edited = true
	s.syncTemplates()
}

// slipIn binds a new pod to a node that is about to be written, if it can have it. Such a pod is not judged, but its victims are.
func (s *story) slipIn(written *corev1.Node) {
	pod, node := templatetest.Pod("cpu=1"), &corev1.Node{}
	lo.Must0(s.api.Get(s.ctx, client.ObjectKeyFromObject(written), node))
	if pod.Name, pod.Spec.NodeName = s.world.name("x"), node.Name; s.picky == nil && s.random.IntN(2) == 0 && s.takes(s.pods(), pod, node) {
		lo.Must0(s.api.Create(s.ctx, pod))
	}
}

// tick gives a turn to all but the disruption controller, in any order.
func (s *story) tick() {
	s.clock.Step(tick)
	turns := []func(){s.runNodes, s.runWorkloads, func() { s.runDaemonSets(); s.schedule() }, s.provision, s.runQueue, s.checkDrift, s.syncTemplates, s.moment}
	s.random.Shuffle(len(turns), func(i, j int) { turns[i], turns[j] = turns[j], turns[i] })
	for _, turn := range turns {
		turn()
	}
	for _, claim := range s.claims() {
		if lo.FromPtr(claim.StatusConditions().Get(karpv1.ConditionTypeDrifted)).Reason == "NodePoolDrifted" {
			s.drifted = append(s.drifted, claim.Name)
		}
	}
}

// versions changes with every write that counts.
func (s *story) versions() (all string, busy bool) {
	for _, claim := range s.claims() {
		all += claim.Name + claim.ResourceVersion
		busy = busy || !claim.DeletionTimestamp.IsZero() || !claim.StatusConditions().IsTrue(karpv1.ConditionTypeInitialized)
	}
	for _, node := range s.nodes() {
		all += node.Name + node.ResourceVersion
	}
	return all, busy
}

// play runs until nothing has happened for longer than a nomination lasts, and tells whether that came to be.
func (s *story) play() bool {
	s.begin()
	s.trouble()
	s.trouble()
	last, calm := "", 0
	for round := 0; round < 200 && calm < 6; round++ {
		switch {
		case !s.edited && s.random.IntN(2) == 0:
			s.trouble()
		case round < 12 && s.random.IntN(12) == 0:
			s.restart()
		}
		s.tick()
		s.disrupt()
		calm++
		if now, busy := s.versions(); busy || now != last || !s.edited {
			last, calm = now, 0
		}
	}
	return calm == 6
}

func TestAnEditAmidLaunchesAndDisruptionsKeepsThePodsThatStockKeeps(t *testing.T) {
	ctx := karpenterContext(t.Context())
	passes := reconcileContexts(ctx)
	seeds, err := strconv.Atoi(os.Getenv("PLUMBLINE_TEST_STORIES"))
	if err != nil {
		seeds = 40
	}
	for seed := range seeds {
		kind := editKinds[seed%len(editKinds)]
		t.Run(fmt.Sprint(seed, " ", kind.name), func(t *testing.T) {
			g := NewWithT(t)
			stock := &story{world: newWorld(ctx, uint64(seed), false, passes), editKind: kind}
			ours := &story{world: newWorld(ctx, uint64(seed), true, passes), editKind: kind}
			g.Expect([]bool{stock.play(), ours.play()}).To(HaveEach(BeTrue()), "both come to rest")

			wanted := lo.Map(ours.workloads, func(pod *corev1.Pod, _ int) string { return pod.Name })
			lost := lo.Without(wanted, ours.survivors()...)
			g.Expect(lo.Intersect(lost, stock.survivors())).To(BeEmpty(), "pods that only stock keeps")
			g.Expect(lo.Must((&gauges{reader: ours.api}).count(ctx))).To(HaveEach(HaveValue(BeZero())), "nothing is left half done")
			if kind.inPlace {
				g.Expect(ours.drifted).To(BeEmpty(), "claims that drifted for the edit")
			}
		})
	}
}
