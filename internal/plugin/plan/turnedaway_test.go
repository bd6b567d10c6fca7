package plan_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const gainTaint = `{spec: {template: {spec: {taints: [{key: gpu, effect: NoSchedule}]}}}}`

func TestAnEditInPlaceStrandsThePodsWhoseSuccessorsItTurnsAway(t *testing.T) {
	pool := merged(teamPool, optIn)
	full := merged(pool, `{spec: {limits: {cpu: 8}}}`)
	for name, c := range map[string]struct {
		from      object
		manifests []object
		want      []string
	}{
		"a taint comes":              {pool, []object{merged(pool, gainTaint)}, []string{"anywhere", "spread", "stateful"}},
		"to a pool at its limit":     {full, []object{merged(full, gainTaint)}, []string{"anywhere", "spread", "stateful"}},
		"and another pool has room":  {pool, []object{merged(pool, gainTaint), merged(teamPool, `{metadata: {name: spare}}`)}, nil},
		"a soft taint comes":         {pool, []object{merged(pool, `{spec: {template: {spec: {taints: [{key: gpu, effect: PreferNoSchedule}]}}}}`)}, nil},
		"a volume's label changes":   {pool, []object{merged(pool, toResearch)}, []string{"stateful"}},
		"a spread's label goes":      {pool, []object{merged(pool, `{spec: {template: {metadata: {labels: null}}}}`)}, []string{"spread"}},
		"a label comes with a limit": {pool, []object{merged(full, `{spec: {template: {metadata: {labels: {tier: gold}}}}}`)}, nil},
	} {
		w := threeNodes(true, c.from, idClass)
		w.addPod("anywhere", "main-0", `{}`)
		w.addPod("tolerant", "main-1", `{spec: {tolerations: [{key: gpu, operator: Exists}]}}`)
		w.addPod("spread", "main-1", `{spec: {topologySpreadConstraints: [{topologyKey: team, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]}}`)
		// This pod would hold its node, with the label, and so leave a place for the spread.
		if name != "a spread's label goes" {
			w.addPod("stateful", "main-2", `{spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}`)
		}
		w.others = append(w.others,
			&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "data", Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"}},
				Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "data"}, Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound}},
			&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{
				Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "team", Operator: "In", Values: []string{"ml"}}}}}}}}})
		p := w.plan(c.manifests...)
		g := NewWithT(t)
		// The volume needs the label, so its node is not edited.
		g.Expect(actions(p)).To(Equal(lo.Ternary(strings.Contains(name, "volume's label"), "Edit Edit Replace", "Edit Edit Edit")), name)
		g.Expect(strandedNames(p)).To(HaveExactElements(c.want), name)
		g.Expect(p.Harmless(false)).To(Equal(len(c.want) == 0), name)
	}
}

func TestAnEditInPlaceThatStrandsIsNotOfferedAsCheaper(t *testing.T) {
	for patch, offered := range map[string]bool{`{}`: false, `{spec: {tolerations: [{key: gpu, operator: Exists}]}}`: true} {
		w := threeNodes(true, teamPool, idClass)
		w.addPod("web", "main-0", patch)
		NewWithT(t).Expect(w.plan(merged(teamPool, gainTaint)).Cheaper).To(HaveLen(lo.Ternary(offered, 1, 0)), patch)
	}
}
