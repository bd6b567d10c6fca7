package nodetemplate_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	. "github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// Few keys and values, so that edits collide, undo each other and empty a field.
func randomPool(random *rand.Rand) *karpv1.NodePool {
	entries := func() map[string]string {
		result := lo.Ternary(random.IntN(2) == 0, nil, map[string]string{})
		for range random.IntN(4) {
			result = lo.Assign(result, map[string]string{fmt.Sprint("k", random.IntN(4)): []string{"", "x", "y"}[random.IntN(3)]})
		}
		return result
	}
	pool := Pool(apis.InPlace)
	pool.Spec.Template.Labels, pool.Spec.Template.Annotations, pool.Spec.Template.Spec.Taints = entries(), entries(), nil
	for _, effect := range []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule} {
		values := entries()
		for _, key := range slices.Sorted(maps.Keys(values)) {
			pool.Spec.Template.Spec.Taints = append(pool.Spec.Template.Spec.Taints, corev1.Taint{Key: key, Value: values[key], Effect: effect})
		}
	}
	return pool
}

func addOthersKeys(node *corev1.Node) *corev1.Node {
	node.Labels["theirs"], node.Annotations["theirs"] = "1", "2"
	// One shares its key with the pools' taints.
	node.Spec.Taints = append(node.Spec.Taints, Taints("theirs:NoSchedule", "k0=theirs:NoExecute")...)
	return node
}

// Whichever edits came between, in whichever order, and whichever writes were lost to a crash, the node ends
// as a new node of the last template would be, with others' keys as they were. After that nothing changes.
func TestAnyOrderOfEditsEndsInTheSameState(t *testing.T) {
	for seed := range uint64(150) {
		g := NewWithT(t)
		random := rand.New(rand.NewPCG(seed, 0))
		first, last := randomPool(random), randomPool(random)
		between := lo.Times(random.IntN(6), func(int) *karpv1.NodePool { return randomPool(random) })
		wantClaim, wantNode := Launch(last)
		addOthersKeys(wantNode)
		for range 3 {
			s := launched(first)
			addOthersKeys(s.Node)
			random.Shuffle(len(between), func(i, j int) { between[i], between[j] = between[j], between[i] })
			for _, s.Pool = range append([]*karpv1.NodePool{first}, between...) {
				g.Expect(nodetemplate.Assess(s).Action).NotTo(Equal(nodetemplate.Replace), "seed %d", seed)
				s = []nodetemplate.Subject{s, stamped(s), converged(s)}[random.IntN(3)]
			}
			s.Pool = last
			s = converged(s)

			g.Expect(s.Claim.Labels).To(Equal(wantClaim.Labels), "seed %d", seed)
			g.Expect(lo.OmitByKeys(s.Claim.Annotations, []string{apis.TemplateRecordAnnotation})).To(Equal(wantClaim.Annotations), "seed %d", seed)
			g.Expect(s.Node.Labels).To(Equal(wantNode.Labels), "seed %d", seed)
			g.Expect(lo.OmitByKeys(s.Node.Annotations, []string{apis.TemplateRevisionAnnotation})).To(Equal(wantNode.Annotations), "seed %d", seed)
			g.Expect(s.Node.Spec.Taints).To(ConsistOf(wantNode.Spec.Taints), "seed %d", seed)
			g.Expect(converged(s)).To(Equal(s), "seed %d", seed)
			g.Expect(nodetemplate.Assess(s).Action).To(Equal(nodetemplate.None), "seed %d", seed)
		}
	}
}

func TestRestoreUndoesAnyDamageAndNothingElse(t *testing.T) {
	for seed := range uint64(150) {
		g := NewWithT(t)
		random := rand.New(rand.NewPCG(seed, 1))
		s := stamped(launched(randomPool(random)))
		s.Pool = randomPool(random)
		s = converged(s)
		whole := addOthersKeys(s.Node.DeepCopy())
		for _, key := range slices.Sorted(maps.Keys(s.Node.Labels)) {
			s.Node.Labels[key] += []string{"", "z"}[random.IntN(2)]
			if random.IntN(3) == 0 {
				delete(s.Node.Labels, key)
			}
		}
		s.Node.Spec.Taints = lo.FilterMap(s.Node.Spec.Taints, func(taint corev1.Taint, _ int) (corev1.Taint, bool) {
			taint.Value += []string{"", "z"}[random.IntN(2)]
			return taint, random.IntN(3) != 0
		})
		damaged := addOthersKeys(s.Node)

		restored := nodetemplate.Restore(damaged, nodetemplate.Differences(s.Claim, damaged))
		g.Expect(restored.ObjectMeta).To(Equal(whole.ObjectMeta), "seed %d", seed)
		g.Expect(restored.Spec.Taints).To(ConsistOf(whole.Spec.Taints), "seed %d", seed)
		g.Expect(nodetemplate.Differences(s.Claim, restored)).To(BeEmpty(), "seed %d", seed)
	}
}
