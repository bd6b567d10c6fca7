package plan_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan"
)

func TestAnOwnerThatMayNotExistLeavesNodesUnknown(t *testing.T) {
	const kept, unknown = "Keep Keep Keep", "Unknown Unknown Unknown"
	owned := func(manifest object, owners string) object {
		return merged(manifest, `{metadata: {ownerReferences: [`+owners+`]}}`)
	}
	const first, second = `{apiVersion: v1, kind: Namespace, name: team, uid: one}`, `{apiVersion: v1, kind: Namespace, name: team, uid: two}`
	className := idClass["metadata"].(object)["name"].(string)
	class := `{apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass, name: ` + className + `, uid: class}`
	for name, c := range map[string]struct {
		live, input object
		deleted     []diagnose.Object
		want        string
	}{
		"a pool gains one":       {teamPool, owned(teamPool, first), nil, unknown},
		"a class gains one":      {teamPool, owned(idClass, first), nil, unknown},
		"its UID changes":        {owned(teamPool, first), owned(teamPool, second), nil, unknown},
		"it is as it was":        {owned(teamPool, first), owned(teamPool, first), nil, kept},
		"it is dropped":          {owned(teamPool, first), teamPool, nil, kept},
		"an old owner stays":     {owned(teamPool, first), owned(teamPool, first+","+second), nil, kept},
		"the cluster shows it":   {teamPool, owned(teamPool, class), nil, kept},
		"the change deletes it":  {owned(teamPool, class), owned(teamPool, class), []diagnose.Object{diagnose.Class(className)}, unknown},
		"only its name is right": {teamPool, owned(teamPool, class[:len(class)-1]+"2}"), nil, unknown},
	} {
		g, w := NewWithT(t), threeNodes(true, c.live, idClass)
		w.class(className).UID = "class"
		p := lo.Must(plan.Make(ctx, w.cluster(), plan.Change{Manifests: []plan.Manifest{{Content: c.input}}, Deletions: c.deleted}))
		g.Expect(actions(p)).To(Equal(c.want), name)
		if c.want == unknown {
			g.Expect(p.Nodes[0].Reasons).To(ContainElement(HaveField("Field", "metadata.ownerReferences")), name)
		}
		if c.want == unknown && c.deleted == nil {
			g.Expect(p.Notes).To(ContainElement(ContainSubstring("garbage collector")), name)
		}
	}
}
