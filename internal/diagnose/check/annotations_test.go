package check_test

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/diagnose/check"
)

func TestAnnotationsOnAPool(t *testing.T) {
	own := func(entry string) string { return "metadata: {annotations: {" + entry + "}}" }
	bad := func(phrase string) types.GomegaMatcher { return oneError(check.Annotation, phrase) }
	for fields, want := range map[string]types.GomegaMatcher{
		own(`plumbline/template-sync: Repair, plumbline/ignore-checks: "budget, Limit"`):  BeEmpty(),
		own(`example.com/template-sync: x, template: x, karpenter.sh/nodepool-hash: "1"`): BeEmpty(),

		own("plumbline/template-sync: in-place"):   bad("Write InPlace."),
		own(`plumbline/template-sync: "true"`):     bad("Write Report, Repair or InPlace."),
		own(`plumbline/template-sync: ""`):         bad("counts as Report"),
		own("plumbline/templatesync: InPlace"):     bad("Write plumbline/template-sync."),
		own("plumbine/template-snyc: InPlace"):     bad("Write plumbline/template-sync."),
		own("plumbline.io/template-sync: InPlace"): bad("Write plumbline/template-sync."),
		own("karpenter.sh/template-sync: InPlace"): bad("Write plumbline/template-sync."),
		own("plumbline/mode: InPlace"):             bad("reads plumbline/ignore-checks, plumbline/max-age, plumbline/packing, plumbline/rollout and plumbline/template-sync."),
		own("plumbline/zone-ids: use1-az1"):        bad("Move it to the EC2NodeClass's metadata.annotations."),
		own("plumbline/template-record: x"):        bad("for Plumbline to write"),
		own("plumbline/ignore-checks: DeadValues"): bad("the nearest is DeadValue"),
		own(`karpenter.sh/do-not-disrupt: "true"`): oneError(check.Misplaced, "protects no node"),

		"metadata: {labels: {plumbline/template-sync: InPlace}}":                                            bad("Move it to the NodePool's own metadata.annotations."),
		"spec: {template: {metadata: {annotations: {plumbline/template-sync: InPlace}}}}":                   bad("Move it to the NodePool's own metadata.annotations."),
		"spec: {template: {spec: {startupTaints: [{key: karpenter.sh/unregistered, effect: NoSchedule}]}}}": oneError(check.UnregisteredTaintEffect, "for good"),
	} {
		p := pool()
		lo.Must0(yaml.Unmarshal([]byte(fields), p))
		NewWithT(t).Expect(checkAndMend(t, p, check.Facts{})).To(want, fields)
	}
}

func TestAnnotationsOnAClass(t *testing.T) {
	g := NewWithT(t)
	for value, phrase := range map[string]string{
		" , ":                 "names no AZ ID",
		"use1-az1 use1-az2":   "with commas",
		"[use1-az1]":          "not an AZ ID",
		"us-east-1a,use1-az1": "Write use1-az4,use1-az1.",
		"use1-az1,usw2-az1":   "more than one region",
		"use1-az1,use1-az9":   "has use1-az9, and the class has subnets only in",
	} {
		class := readyClass()
		class.Annotations = map[string]string{"plumbline/zone-ids": value}
		g.Expect(check.NodeClass(class, nil, nil)).To(oneError(check.Annotation, phrase))
	}
	class := readyClass()
	class.Status, class.Annotations = awsv1.EC2NodeClassStatus{}, map[string]string{"plumbline/zone-ids": " USE1-az1, use1-az9,"}
	g.Expect(check.NodeClass(class, nil, nil)).To(BeEmpty())
	class.Annotations = map[string]string{"plumbline/zone-id": "use1-az1", "plumbline/template-sync": "InPlace"}
	g.Expect(check.NodeClass(class, nil, nil)).To(ConsistOf(
		finding(check.Error, check.Annotation, "Write plumbline/zone-ids."), finding(check.Error, check.Annotation, "Move it to the NodePool's")))
}
