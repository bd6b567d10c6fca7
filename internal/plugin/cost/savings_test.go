package cost

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/settings"
)

func TestOnlyASavingThatIsOnePatchHasOne(t *testing.T) {
	const spec, metadata = `{"spec":{"a":1}}`, `{"metadata":{"annotations":{"a":null}}}`
	pool, pod := diagnose.Pool("main"), diagnose.Object{Kind: "Pod", Namespace: "shop", Name: "web-1"}
	web, cause := diagnose.Object{Kind: "Deployment", Namespace: "shop", Name: "web"}, diagnose.Class("cause")
	patch := func(object diagnose.Object, merge string) diagnose.Patch {
		return diagnose.Patch{Object: object, Merge: []byte(merge)}
	}
	ofWorkload := diagnose.Patch{Object: pod, Merge: []byte(metadata), Workload: new(patch(web, spec))}
	for name, c := range map[string]struct {
		patches  []diagnose.Patch
		commands int
		settings map[string]string
		object   diagnose.Object
		patch    string
	}{
		"a pool":                      {[]diagnose.Patch{patch(pool, spec)}, 1, nil, pool, spec},
		"a pod's workload":            {[]diagnose.Patch{ofWorkload}, 1, nil, web, spec},
		"a bare pod's annotation":     {[]diagnose.Patch{patch(pod, metadata)}, 1, nil, pod, metadata},
		"a bare pod's spec":           {[]diagnose.Patch{patch(pod, spec)}, 1, nil, pod, ""},
		"pods to delete afterwards":   {[]diagnose.Patch{ofWorkload}, 2, nil, web, ""},
		"two objects":                 {[]diagnose.Patch{patch(pool, spec), ofWorkload}, 2, nil, pool, ""},
		"a patch and a setting":       {[]diagnose.Patch{patch(pool, spec)}, 1, map[string]string{"A": "b"}, pool, ""},
		"a patch that would be lossy": {nil, 1, nil, cause, ""},
	} {
		s := newSaving(cause, "", diagnose.Fix{Patches: c.patches, Settings: c.settings, Commands: make([]string, c.commands)}, 1, nil)
		NewWithT(t).Expect(diagnose.Object{Kind: s.Kind, Namespace: s.Namespace, Name: s.Name}).To(Equal(c.object), name)
		NewWithT(t).Expect(string(s.Patch)).To(Equal(c.patch), name)
	}
}

func TestSavingsAreArrangedAndTheirOverlapsFound(t *testing.T) {
	g := NewWithT(t)
	of := func(pool string, hourly float64, claims ...string) Saving {
		return newSaving(diagnose.Object{}, "", optIn(pool), hourly, claims)
	}
	spot, setting := of("a", 9), newSaving(diagnose.Object{}, "", diagnose.Fix{}, 5, []string{"b-1"})
	spot.Choice = "Spot"
	savings, others, choices := arrange([]Saving{spot, setting, of("a", 1, "a-1"), of("b", 2, "b-1"), of("c", 3, "c-1")})
	being := func(id int, name string, overlaps ...int) OmegaMatcher {
		return And(HaveField("ID", id), HaveField("Name", name), HaveField("Overlaps", ConsistOf(overlaps)))
	}
	g.Expect(savings).To(HaveExactElements(being(1, "c"), being(2, "b", 4), being(3, "a", 5)))
	g.Expect(others).To(HaveExactElements(being(4, "", 2)))
	g.Expect(choices).To(HaveExactElements(being(5, "a", 3)))
}

func TestOptingInSaysWhichControllerItNeeds(t *testing.T) {
	gated := running.Controller{Variables: map[string]string{settings.GatesVariable: "Packing=false"}}
	for _, c := range []struct {
		controller running.Controller
		want       OmegaMatcher
	}{
		{running.Controller{}.As(true), BeEmpty()},
		{running.Controller{}.As(false), ContainSubstring("needs Plumbline's image: the official controller ignores")},
		{gated.As(true), ContainSubstring("needs Packing=true")},
		{running.Controller{}, ContainSubstring("cannot be seen")},
	} {
		g := NewWithT(t)
		g.Expect(packingNeeds(c.controller)).To(c.want)
		g.Expect(lo.Map(withPacking(c.controller).PossibleGates(), func(gates settings.Gates, _ int) bool { return gates.Packing })).To(ConsistOf(true))
	}
	NewWithT(t).Expect(gated.Variables).To(HaveKeyWithValue(settings.GatesVariable, "Packing=false"))
}
