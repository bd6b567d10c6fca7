package plan_test

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/upstream/line"
	"github.com/plumbline/plumbline/internal/upstream/upstreamtest"
)

// The plan suite holds these answers against the official v1.14, when it runs on that line.
func TestAnOlderLinesKubeletHashIsNotGuessed(t *testing.T) {
	upstreamtest.NeedsNewest(t)
	older, _ := line.Of("1.14")
	class := merged(idClass, `{spec: {kubelet: {maxPods: 20, clusterDNS: [10.0.0.1, 10.0.0.2]}}}`)
	planOnOlder := func(w *world, manifest object) plan.Plan {
		w.class("main").Annotations[awsv1.AnnotationEC2NodeClassHashVersion] = older.ClassHashVersion
		for _, claim := range w.claims {
			claim.Annotations[awsv1.AnnotationEC2NodeClassHashVersion] = older.ClassHashVersion
		}
		return lo.Must(plan.Make(line.Into(ctx, older), w.cluster(), plan.Change{Manifests: []plan.Manifest{{File: "nodes.yaml", Content: manifest}}}))
	}
	for patch, want := range map[string]string{
		`{spec: {tags: {a: b}}}`:                                  "Replace Replace Replace",
		`{spec: {kubelet: {maxPods: 30}}}`:                        "Replace Replace Replace",
		`{spec: {kubelet: {clusterDNS: [10.0.0.2, 10.0.0.1]}}}`:   "Unknown Unknown Unknown",
		`{spec: {kubelet: {kubeReserved: {}}}}`:                   "Unknown Unknown Unknown",
		`{spec: {tags: {a: b}, kubelet: {kubeReserved: {}}}}`:     "Replace Replace Replace",
		`{spec: {kubelet: {maxPods: 20}, metadataOptions: null}}`: "Keep Keep Keep",
		`{spec: {kubelet: {serializeImagePulls: false}}}`:         "Keep Keep Keep", // The older CRD drops it.
	} {
		NewWithT(t).Expect(actions(planOnOlder(threeNodes(false, teamPool, class), merged(class, patch)))).To(Equal(want), patch)
	}

	w := threeNodes(false, teamPool, class)
	w.apply(merged(class, `{spec: {tags: {a: b}}}`))
	NewWithT(t).Expect(actions(planOnOlder(w, class))).To(Equal("Unknown* Unknown* Unknown*"), "an edit that undoes another")
}
