package specdiff_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/plumbline/plumbline/internal/plugin/plan/specdiff"
)

func object(spec string) (decoded map[string]any) {
	lo.Must0(yaml.Unmarshal([]byte("spec: "+spec), &decoded))
	return decoded
}

func TestChangesInWords(t *testing.T) {
	for _, c := range []struct {
		before, after string
		want          []string
	}{
		{`{a: 1}`, `{a: 1}`, nil},
		{`{}`, `{tags: {owner: me, team: ml}}`, []string{"spec.tags.owner is added", "spec.tags.team is added"}},
		{`{tags: {team: ml}}`, `{tags: {team: "a b"}}`, []string{`spec.tags.team, ml -> "a b"`}},
		{`{tags: {team: ml}}`, `{tags: {team: "ml "}}`, []string{"spec.tags.team differs only in whitespace"}},
		{`{weight: 1}`, `{}`, []string{"spec.weight is removed"}},
		{`{}`, `{tags: {}}`, []string{"spec.tags is written out empty"}},
		{`{l: [a, b]}`, `{l: [b, a]}`, []string{"spec.l is reordered"}},
		{`{l: [{id: a}, {id: b}]}`, `{l: [{id: a}]}`, []string{"spec.l loses {id: b}"}},
		{`{l: [{id: a}]}`, `{l: [{id: c, x: [1]}]}`, []string{"spec.l, {id: a} -> {id: c, x: [1]}"}},
		{`{userData: secret}`, `{userData: other}`, []string{"spec.userData differs"}},
		{`{userData: secret}`, `{userData: {secret: other}}`, []string{"spec.userData differs"}},
		{`{userData: "secret\n"}`, `{userData: "secret\r\n"}`, []string{"spec.userData differs only in whitespace"}},
	} {
		before, after := object(c.before), object(c.after)
		changes := specdiff.Compare(before, after, "spec")
		g := NewWithT(t)
		g.Expect(lo.Map(changes, func(c specdiff.Change, _ int) string { return c.String() })).To(HaveExactElements(c.want))
		applied := lo.Reduce(changes, func(o map[string]any, c specdiff.Change, _ int) map[string]any { return c.Apply(o) }, before)
		g.Expect(applied).To(Equal(after))
		g.Expect(before).To(Equal(object(c.before)), "Apply works on a copy")
	}
}
