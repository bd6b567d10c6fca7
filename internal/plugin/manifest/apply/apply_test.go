package apply_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/plumbline/plumbline/internal/plugin/manifest/apply"
)

func class(metadata, spec string) (object map[string]any) {
	lo.Must0(yaml.Unmarshal([]byte(`{apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass, metadata: {name: main, `+metadata+`}, spec: {role: nodes, `+spec+`}}`), &object))
	return object
}

func manager(name, operation, spec string) string {
	return `{manager: ` + name + `, operation: ` + operation + `, apiVersion: karpenter.k8s.aws/v1, fieldsType: FieldsV1, fieldsV1: {"f:spec": {` + spec + `}}}`
}

// The live class has the tags a and b, and the manifest has neither.
func TestWhatAManifestLeavesOut(t *testing.T) {
	const lastApplied = `annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"spec": {"role": "nodes", "tags": {"a": "1"}}}'}, `
	whole := func(name, operation string) string {
		return manager(name, operation, `"f:role": {}, "f:tags": {"f:a": {}}`)
	}
	onlyB := manager("tagger", "Apply", `"f:tags": {"f:b": {}}`)
	for name, c := range map[string]struct {
		metadata, manifest string
		want               []string
	}{
		"kubectl apply removes what it wrote":       {lastApplied, `tags: {c: "3"}`, []string{`{b: "2", c: "3"}`}},
		"and a whole map that it no longer has":     {lastApplied + `managedFields: [` + onlyB + `]`, ``, []string{`null`}},
		"server-side apply leaves others' fields":   {`managedFields: [` + whole("flux", "Apply") + `, ` + onlyB + `]`, ``, []string{`{b: "2"}`}},
		"and those that it shares":                  {`managedFields: [` + whole("flux", "Apply") + `, ` + manager("x", "Update", `"f:tags": {"f:a": {}, "f:b": {}}`) + `]`, ``, []string{`{a: "1", b: "2"}`}},
		"Helm keeps its record elsewhere":           {`managedFields: [` + whole("helm", "Update") + `]`, ``, []string{`{a: "1", b: "2"}`, `null`}},
		"two tools apply it, and they would differ": {lastApplied + `managedFields: [` + whole("flux", "Apply") + `, ` + onlyB + `]`, ``, []string{`null`, `{b: "2"}`}},
	} {
		g, live := NewWithT(t), class(c.metadata, `tags: {a: "1", b: "2"}`)
		outcomes := lo.Must(apply.Outcomes(class("", c.manifest), live))
		tags := func(object map[string]any, _ int) any { return object["spec"].(map[string]any)["tags"] }
		g.Expect(lo.Map(outcomes, tags)).To(Equal(lo.Map(c.want, func(want string, _ int) any { return tags(class("", "tags: "+want), 0) })), name)
		g.Expect(live).To(Equal(class(c.metadata, `tags: {a: "1", b: "2"}`)))
	}
}

// The live class has the tags a: 1 and b: 2. When kubectl last applied it, it had neither.
func TestAnObjectThatHelmManages(t *testing.T) {
	const annotations = `annotations: {meta.helm.sh/release-name: nodes, kubectl.kubernetes.io/last-applied-configuration: '{"spec": {"role": "nodes"}}'}, `
	wrote := func(name, operation, day, fields string) string {
		return `{manager: ` + name + `, operation: ` + operation + `, time: "2026-01-0` + day + `T00:00:00Z", apiVersion: karpenter.k8s.aws/v1, ` +
			`fieldsType: FieldsV1, fieldsV1: {` + fields + `}}, `
	}
	const onlyA, onlyB, both = `"f:spec": {"f:tags": {"f:a": {}}}`, `"f:spec": {"f:tags": {"f:b": {}}}`, `"f:spec": {"f:role": {}, "f:tags": {"f:a": {}, "f:b": {}}}`
	kubectl := wrote("kubectl-client-side-apply", "Update", "2", `"f:metadata": {"f:annotations": {"f:kubectl.kubernetes.io/last-applied-configuration": {}}}`)
	byHand := wrote("kubectl-edit", "Update", "4", onlyB)
	for name, c := range map[string]struct {
		managers, manifest string
		want               []string
	}{
		"Helm wrote last":        {kubectl + wrote("helm", "Update", "3", both), `{a: "1"}`, []string{`{a: "1", b: "2"}`, `{a: "1"}`}},
		"kubectl wrote last":     {kubectl + wrote("helm", "Update", "1", both), `{a: "1"}`, []string{`{a: "1", b: "2"}`, `{a: "1"}`}},
		"nothing tells who did":  {``, `{a: "1"}`, []string{`{a: "1", b: "2"}`, `{a: "1"}`}},
		"Helm 4 wrote last":      {kubectl + wrote("helm", "Apply", "3", both), `{a: "1"}`, []string{`{a: "1"}`}},
		"a field of Helm's own":  {wrote("helm", "Update", "3", onlyA) + byHand, `{a: "7", b: "2"}`, []string{`{a: "7", b: "2"}`}},
		"a field edited by hand": {wrote("helm", "Update", "3", onlyA) + byHand, `{a: "7", b: "8"}`, []string{`{a: "7", b: "8"}`, `{a: "7", b: "2"}`}},
	} {
		outcomes := lo.Must(apply.Outcomes(class("", "tags: "+c.manifest), class(annotations+"managedFields: ["+c.managers+"]", `tags: {a: "1", b: "2"}`)))
		specs := lo.UniqBy(lo.Map(outcomes, func(object map[string]any, _ int) any { return object["spec"] }), func(spec any) string { return fmt.Sprint(spec) })
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(specs).To(Equal(lo.Map(c.want, func(want string, _ int) any { return class("", "tags: "+want)["spec"] })))
		})
	}
}
