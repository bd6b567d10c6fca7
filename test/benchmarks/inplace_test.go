package benchmarks_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	. "github.com/onsi/gomega"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

const (
	inPlaceNodes = 1000
	inPlaceLimit = time.Minute
	inPlaceRest  = 30 * time.Second
)

// BenchmarkInPlaceEdit times one edit of a label and a taint, from the write to the pool until every node has it.
// There is no ratio to report: the official controller replaces all the nodes.
func BenchmarkInPlaceEdit(b *testing.B) {
	r := startInPlace(b)
	r.awaitQuiet()

	writes, calls, began := r.writes(), len(r.AWS.Calls()), time.Now()
	r.Expect(r.Client.Patch(b.Context(), r.pool, client.RawPatch(types.MergePatchType, []byte(
		`{"spec":{"template":{"metadata":{"labels":{"team":"b"}},"spec":{"taints":[{"key":"team","value":"b","effect":"NoSchedule"}]}}}}`)))).To(Succeed())
	awaitNodes(b.Context(), r.Environment, inPlaceNodes, "team", "b")
	took := time.Since(began)
	background, caused := lo.FilterReject(r.AWS.Calls()[calls:], func(call awssim.Call, _ int) bool { return isPeriodicCall(call) })
	b.Logf("periodic AWS calls during the edit: %v", lo.CountValuesBy(background, func(call awssim.Call) string { return call.Action }))

	r.awaitQuiet()
	edited := r.writes()
	time.Sleep(inPlaceRest)
	perNode, atRest := (edited.nodes-writes.nodes)/inPlaceNodes, r.writes().total()-edited.total()

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took.Seconds(), "s/edit")
	b.ReportMetric(perNode, "writes/node")
	b.ReportMetric(edited.events-writes.events, "events")
	b.ReportMetric(float64(len(caused)), "ec2-calls")
	b.ReportMetric(atRest, "writes-at-rest")

	var nodes corev1.NodeList
	r.Expect(r.Client.List(b.Context(), &nodes)).To(Succeed())
	r.Expect(lo.CountBy(nodes.Items, func(node corev1.Node) bool {
		return slices.Equal(node.Spec.Taints, []corev1.Taint{{Key: "team", Value: "b", Effect: corev1.TaintEffectNoSchedule}})
	})).To(Equal(inPlaceNodes), "nodes with the new taint")
	r.Expect(took).To(BeNumerically("<=", inPlaceLimit))
	r.Expect(perNode).To(BeNumerically("<=", 2), "writes for each node")
	r.Expect(lo.Map(caused, func(call awssim.Call, _ int) string { return call.Action })).To(BeEmpty(), "AWS calls")
	r.Expect(atRest).To(BeZero(), "writes at rest")
}

// isPeriodicCall is true of the reads that Karpenter makes on timers, of the whole account or of a class.
// A call that changes anything, or asks about particular instances, is put down to the edit.
func isPeriodicCall(call awssim.Call) bool {
	switch input := call.Input.(type) {
	case *ec2.DescribeInstancesInput:
		return len(input.InstanceIds) == 0
	case *ec2.DeleteLaunchTemplateInput:
		return true // The launches' templates expire.
	}
	return strings.HasPrefix(call.Action, "Describe") || strings.HasPrefix(call.Action, "Get") || strings.HasPrefix(call.Action, "List")
}

type inPlaceRun struct {
	*WithT
	*environment.Environment
	b    *testing.B
	pool *karpv1.NodePool
}

// startInPlace launches the nodes from a static pool, so that no pods are needed.
func startInPlace(b *testing.B) *inPlaceRun {
	b.Helper()
	g, env := NewWithT(b), newEnvironment(b)
	g.Expect(env.StartController(b.Context(), environment.Plumbline, environment.Variables{"FEATURE_GATES": "StaticCapacity=true"})).Error().NotTo(HaveOccurred())

	pool := environment.NodePool("bench", "bench", environment.In(corev1.LabelInstanceTypeStable, "m5.large"))
	pool.Annotations = map[string]string{"plumbline/template-sync": "InPlace"}
	pool.Spec.Template.Labels = map[string]string{"team": "a"}
	pool.Spec.Replicas = new(int64(inPlaceNodes))
	g.Expect(env.Client.Create(b.Context(), environment.NodeClass("bench"))).To(Succeed())
	g.Expect(env.Client.Create(b.Context(), pool)).To(Succeed())
	r := &inPlaceRun{g, env, b, pool}
	awaitNodes(b.Context(), env, inPlaceNodes, karpv1.NodeInitializedLabelKey, "true")
	skipTagging(b.Context(), env)
	return r
}

// awaitQuiet waits for ten seconds without a write. After a launch, Karpenter is still sending events.
func (r *inPlaceRun) awaitQuiet() {
	last := -1.0
	r.Eventually(func() bool {
		previous := last
		last = r.writes().total()
		return last == previous
	}, 30*time.Minute, 10*time.Second).Should(BeTrue(), "the writes stop")
}

// apiWrites counts attempts, whoever made them. Those to Nodes and NodeClaims go together.
type apiWrites struct{ nodes, events float64 }

func (w apiWrites) total() float64 { return w.nodes + w.events }

// writes asks the API server, which cannot miss one.
func (r *inPlaceRun) writes() apiWrites {
	const metric = "apiserver_request_total"
	body, err := r.Clientset.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(r.b.Context())
	r.Expect(err).NotTo(HaveOccurred())
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(body))
	r.Expect(err).NotTo(HaveOccurred())
	byResource := map[string]float64{}
	for _, series := range families[metric].GetMetric() {
		labels := map[string]string{}
		for _, pair := range series.GetLabel() {
			labels[pair.GetName()] = pair.GetValue()
		}
		if !slices.Contains([]string{"GET", "LIST", "WATCH"}, labels["verb"]) {
			byResource[labels["resource"]] += series.GetCounter().GetValue()
		}
	}
	return apiWrites{nodes: byResource["nodes"] + byResource["nodeclaims"], events: byResource["events"]}
}
