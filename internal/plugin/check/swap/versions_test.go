package swap_test

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/plugin/check/swap"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

const (
	officialImage = "public.ecr.aws/karpenter/controller:"
	ourImage      = "plumbline:v0.1.0-karpenter-"
)

// installed is a cluster with the Deployment of a line's official controller, and one pod of it.
type installed struct {
	*cluster
	deployment appsv1.Deployment
	pod        corev1.Pod
}

func podSpec(image string) corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Image: image, Env: []corev1.EnvVar{{Name: "KARPENTER_SERVICE"}}}}}
}

func install(l line.Line) *installed {
	c := &installed{cluster: newCluster(false)}
	c.deployment.Name, c.deployment.Spec.Selector, c.pod.Status.Phase = "karpenter", &metav1.LabelSelector{}, corev1.PodRunning
	c.run(officialImage + l.Provider())
	stamp(c.class, l.ClassHashVersion)
	stamp(c.Claim, l.ClassHashVersion)
	return c
}

func (c *installed) run(image string) {
	c.deployment.Spec.Template.Spec, c.pod.Spec = podSpec(image), podSpec(image)
}

func (c *installed) rollTo(image string, paused bool) {
	c.deployment.Spec.Template.Spec, c.deployment.Spec.Paused, c.deployment.Status.Replicas = podSpec(image), paused, 1
}

func stamp(object client.Object, hashVersion string) {
	object.SetAnnotations(lo.Assign(object.GetAnnotations(), map[string]string{awsv1.AnnotationEC2NodeClassHashVersion: hashVersion}))
}

func TestASwapIsNeverADowngrade(t *testing.T) {
	for _, l := range line.Served {
		newerPatch, nextHash := l.Name+".99", map[string]string{"v5": "v6", "v6": "v7"}[l.ClassHashVersion]
		for name, c := range map[string]struct {
			change      func(*installed)
			verdict     swap.Verdict
			reason      string
			offersImage bool
		}{
			"the same release": {func(*installed) {}, swap.Safe, "", true},
			"a build of it":    {func(c *installed) { c.run(officialImage + l.Provider() + "-fips.1") }, swap.Safe, "", true},
			"an older patch":   {func(c *installed) { c.run(officialImage + l.Name + ".0") }, swap.Safe, "", true},

			"a newer patch":      {func(c *installed) { c.run(officialImage + newerPatch) }, swap.Unsafe, "is built on " + l.Provider() + ", so the swap would be a downgrade", false},
			"a candidate for it": {func(c *installed) { c.run(officialImage + "v" + newerPatch + "-rc.1") }, swap.Unsafe, "downgrade", false},
			"a newer Plumbline":  {func(c *installed) { c.run(ourImage + newerPatch) }, swap.Unsafe, "the plugin of the same release", false},
			"a newer chart's digest": {func(c *installed) {
				c.run(officialImage + l.Provider() + "@sha256:00")
				c.deployment.Labels = map[string]string{"app.kubernetes.io/version": newerPatch}
			}, swap.Unknown, "its chart is for " + newerPatch, false},

			"a newer hash on a class": {func(c *installed) { stamp(c.class, nextHash) }, swap.Unsafe, "EC2NodeClass main has the hash version " + nextHash, false},
			"on a claim":              {func(c *installed) { stamp(c.Claim, nextHash) }, swap.Unsafe, "has the hash version " + nextHash, false},
			"on a pool":               {func(c *installed) { c.Pool.Annotations[karpv1.NodePoolHashVersionAnnotationKey] = "v10" }, swap.Unsafe, "NodePool main has the hash version v10", false},
			"under Plumbline":         {func(c *installed) { c.run(ourImage + l.Provider()); stamp(c.class, nextHash) }, swap.Unsafe, "downgrade", false},
			"with no tag":             {func(c *installed) { c.run("mirror@sha256:00"); stamp(c.class, "v10") }, swap.Unsafe, "downgrade", false},
			"an older hash":           {func(c *installed) { stamp(c.class, "v4") }, swap.Unknown, "EC2NodeClass main has the hash version v4", false},

			"a rollout":                    {func(c *installed) { c.rollTo(ourImage+l.Provider(), false) }, swap.Unknown, "A rollout", true},
			"one that has stopped":         {func(c *installed) { c.rollTo(ourImage+l.Provider(), true) }, swap.Safe, "", true},
			"on its way to an older image": {func(c *installed) { c.rollTo(ourImage+l.Name+".0", true) }, swap.Unsafe, "names an image of " + l.Name + ".0", false},
		} {
			t.Run(l.Name+"/"+name, func(t *testing.T) {
				g, cluster := NewWithT(t), install(l)
				c.change(cluster)
				view := snapshot.Of(cluster.Pool, cluster.class, cluster.Claim, cluster.Node, &cluster.deployment, &cluster.pod)
				ctx := line.Into(instancetypes.WithDefaults(t.Context()), running.Find(t.Context(), view).Line(t.Context(), view))
				report := swap.Judge(ctx, view, running.Find(ctx, view), lo.Must(view.Fleet(ctx)), []nodetemplate.Subject{cluster.Subject})
				g.Expect(report.Verdict).To(Equal(c.verdict), "%q", report.Reasons)
				g.Expect(report.ImageTag).To(lo.Ternary(c.offersImage, Not(BeEmpty()), BeEmpty()))
				if c.verdict != swap.Safe {
					g.Expect(report.Reasons).To(ContainElement(ContainSubstring(c.reason)))
				}
			})
		}
	}
}
