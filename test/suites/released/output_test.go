package released_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestReleased(t *testing.T) { Run(t, "released") }

// releases returns the folder of each release.
func releases() []string { return releasesWith("version.json") }

// releasesWith returns the releases that had a command or a stored format, by the file that records it.
func releasesWith(file string) []string {
	return lo.Map(lo.Must(filepath.Glob("testdata/*/"+file)), func(path string, _ int) string { return filepath.Dir(path) })
}

var _ = Describe("Output for machines", Ours, func() {
	It("keeps the names, fields and types of every release", func() {
		controller := Start()
		stored := editInPlace()
		Eventually(Metric(controller, "plumbline_nodes_joined_total", "reason", "zonal_template")).Should(BeEquivalentTo(1))
		createMistakes()
		for _, metric := range []string{"plumbline_pods_stuck", "plumbline_configuration_problems", "plumbline_taint_merge_fallbacks_total"} {
			Eventually(Metric(controller, metric)).Should(BeNumerically(">", 0), metric)
		}
		Eventually(explanations).ShouldNot(BeEmpty())
		Eventually(func() map[string]string { return Get(stored.Claim).Annotations }).Should(HaveKey("plumbline/class-record"))
		class, recorded := Get(NodeClass("main")), Get(stored.Claim)
		holdADriftedNode(class, recorded)
		Eventually(Metric(controller, "plumbline_nodes_blocked", "state", "Drifted")).Should(BeNumerically(">", 0))
		output := map[string]any{
			"why.json":          plugin("why", "alertmanager-0"),
			"check.json":        plugin("check"),
			"check-files.json":  plugin("check", "-f", filepath.Join(Env().Paths.Root, MonitoringCase)),
			"why-nodes.json":    plugin("why", "nodes"),
			"why-nodepool.json": plugin("why", "nodepool/edited"),
			"plan.json":         plugin("plan", "-f", "testdata/plan.yaml"),
			"zones.json":        plugin("zones"),
			"version.json":      plugin("version"),
			"metrics.json":      metrics(controller),
			"explanation.json":  explanations()[0].Annotations,
		}
		if folder := os.Getenv("PLUMBLINE_RECORD_RELEASE"); folder != "" {
			record(folder, lo.Assign(output, map[string]any{
				"edit-in-place.json": stored, "launch-templates.json": zonalTemplates(), "class-record.json": storedClass{class, recorded},
			}))
		}
		Expect(releases()).NotTo(BeEmpty())
		var lost []string
		for _, release := range releases() {
			for name, now := range output {
				if !slices.Contains(releasesWith(name), release) {
					continue
				}
				then := fieldsOf(lo.Must(os.ReadFile(filepath.Join(release, name))))
				for _, field := range lo.Without(then, fieldsOf(lo.Must(json.Marshal(now)))...) {
					lost = append(lost, fmt.Sprintf("%s/%s: %s", release, name, field))
				}
			}
		}
		Expect(lost).To(BeEmpty())
	})
})

// storedEdit is what an edit in place leaves in the cluster, and the Node from before it.
type storedEdit struct {
	Pool             *karpv1.NodePool
	Claim            *karpv1.NodeClaim
	NodeBefore, Node *corev1.Node
}

func editInPlace() storedEdit {
	pool := NodePool("edited", "main", In(corev1.LabelInstanceTypeStable, "m5.large"))
	pool.Annotations = map[string]string{"plumbline/template-sync": "InPlace"}
	template := &pool.Spec.Template
	template.Labels, template.Annotations = map[string]string{"team": "a", "old": "yes"}, map[string]string{"owner": "ops"}
	template.Spec.Taints = []corev1.Taint{{Key: "dropped", Effect: corev1.TaintEffectNoSchedule}}
	web := Pods("web", 1, OnPool(pool.Name), Tolerating("dropped", "added"))
	CreateReady(NodeClass("main"), pool, web)
	before := Bound(web)[0]
	Eventually(Claims).Should(ConsistOf(HaveField("Annotations", HaveKey("plumbline/template-record"))))
	Edit(pool, func(pool *karpv1.NodePool) {
		template := &pool.Spec.Template
		template.Labels, template.Annotations = map[string]string{"team": "b"}, map[string]string{"owner": "dev"}
		template.Spec.Taints = []corev1.Taint{{Key: "added", Value: "x", Effect: corev1.TaintEffectNoSchedule}}
	})
	Eventually(func() map[string]string { return Get(&before).Labels }).Should(HaveKeyWithValue("team", "b"))
	stored := storedEdit{Get(pool), &Claims()[0], &before, Get(&before)}
	for _, object := range []client.Object{stored.Pool, stored.Claim, stored.NodeBefore, stored.Node} {
		object.SetManagedFields(nil)
	}
	return stored
}

// storedClass is a class, and a claim that has its record.
type storedClass struct {
	Class *awsv1.EC2NodeClass
	Claim *karpv1.NodeClaim
}

// holdADriftedNode gives plan and why nodes a drift and a blocker to tell of.
func holdADriftedNode(class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: claim.Status.NodeName}}
	Edit(node, func(node *corev1.Node) { node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true" })
	Edit(class, func(class *awsv1.EC2NodeClass) { class.Spec.Tags = map[string]string{"team": "a"} })
	Eventually(Messages("DriftExplained", claim.Name)).ShouldNot(BeEmpty())
}

// createMistakes makes a pod that is stuck, and a launch whose taint flag cannot be read.
func createMistakes() {
	class := NodeClass("unreadable")
	class.Spec.UserData = new("apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {flags: [--register-with-taints=no-effect]}}")
	CreateReady(class, NodePool(class.Name, class.Name, In(corev1.LabelInstanceTypeStable, "m5.large")), Pods("batch", 1, OnPool(class.Name)))
	objects := lo.Must(Decode(string(lo.Must(os.ReadFile(filepath.Join(Env().Paths.Root, MonitoringCase))))))
	for _, object := range objects {
		Create(object)
	}
}

// explanations returns the events that tell the stuck pod of its volume's zone.
func explanations() []corev1.Event {
	var events corev1.EventList
	Expect(Cluster.Client.List(context.Background(), &events,
		client.MatchingFields{"reason": "SchedulingExplained", "involvedObject.name": "alertmanager-0"})).To(Succeed())
	return lo.Filter(events.Items, func(event corev1.Event, _ int) bool { return strings.Contains(event.Message, "us-east-1d") })
}

func plugin(args ...string) json.RawMessage {
	cmd := exec.Command(filepath.Join(Env().Paths.Root, "bin", "kubectl-plumbline"), append(args, "-o", "json")...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + Env().Dir, "KUBECONFIG=" + Env().ControlPlane.Kubeconfig}, GinkgoWriter
	out, _ := cmd.Output() // Findings exit 1.
	Expect(json.Valid(out)).To(BeTrue(), "%v printed %q", args, out)
	return bytes.ReplaceAll(out, []byte(Env().Paths.Root), []byte("."))
}

// metrics returns the labels of each of our metrics, under its name and its type.
func metrics(controller *Controller) map[string]map[string]string {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families := lo.Must(parser.TextToMetricFamilies(bytes.NewReader(lo.Must(Fetch(context.Background(), controller.MetricsURL+"/metrics")))))
	ours := lo.PickBy(families, func(name string, _ *dto.MetricFamily) bool { return strings.HasPrefix(name, "plumbline_") })
	return lo.MapEntries(ours, func(name string, family *dto.MetricFamily) (string, map[string]string) {
		return name + " " + family.GetType().String(), lo.SliceToMap(family.Metric[0].Label, func(l *dto.LabelPair) (string, string) { return l.GetName(), l.GetValue() })
	})
}

func zonalTemplates() []*ec2.CreateLaunchTemplateInput {
	return lo.Filter(awssim.Inputs[ec2.CreateLaunchTemplateInput](AWS()), func(input *ec2.CreateLaunchTemplateInput, _ int) bool {
		return strings.Contains(*input.LaunchTemplateName, "/zone-id/")
	})[:2]
}

func record(folder string, files map[string]any) {
	Expect(os.MkdirAll(folder, 0o755)).To(Succeed())
	for name, content := range files {
		Expect(os.WriteFile(filepath.Join(folder, name), append(lo.Must(json.MarshalIndent(content, "", "  ")), '\n'), 0o644)).To(Succeed())
	}
}

// fieldsOf lists each path of a JSON document with its type. Of the values, it keeps only those that name the format.
func fieldsOf(document []byte) []string {
	var root any
	Expect(json.Unmarshal(document, &root)).To(Succeed())
	var fields []string
	var walk func(path string, value any)
	walk = func(path string, value any) {
		fields = append(fields, fmt.Sprintf("%s is %T", path, value))
		if path == ".apiVersion" || path == ".kind" {
			fields = append(fields, fmt.Sprintf("%s = %v", path, value))
		}
		switch value := value.(type) {
		case map[string]any:
			// A merge patch is a piece of a Kubernetes object, and belongs to the advice.
			for key, child := range lo.Ternary(strings.HasSuffix(path, ".merge"), nil, value) {
				walk(path+"."+key, child)
			}
		case []any:
			// These sentences are only those that could change the answer, so there may be none.
			if path == ".unknowns" && len(value) == 0 {
				walk(path+"[]", "")
			}
			for _, child := range value {
				walk(path+"[]", child)
			}
		}
	}
	walk("", root)
	return slices.Compact(slices.Sorted(slices.Values(fields)))
}
