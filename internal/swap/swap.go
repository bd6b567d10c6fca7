// Package swap decides whether the official image and Plumbline's can be exchanged without replacing or changing a node.
package swap

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/snapshot"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/version"
)

// Verdict is whether a swap is safe.
type Verdict string

const (
	Safe    Verdict = "safe"
	Unsafe  Verdict = "not safe"
	Unknown Verdict = "unknown"
)

// Report says whether the official image and Plumbline's can be exchanged without replacing or changing a node.
type Report struct {
	Running Controller `json:"running"`
	Verdict Verdict    `json:"verdict"`
	Reasons []string   `json:"reasons,omitempty"`
}

// Controller is what Karpenter's Deployment tells.
type Controller struct {
	Deployment string `json:"deployment,omitempty"`
	Image      string `json:"image,omitempty"`
	Plumbline  bool   `json:"plumbline"`
	// Karpenter is upstream's version, if the image's tag gives it.
	Karpenter string `json:"karpenter,omitempty"`

	// whyUnknown is set when Karpenter is empty.
	whyUnknown string
	// These are its settings.
	BestEffortMinValues bool `json:"-"`
	ZoneIDTopology      bool `json:"-"`
}

func (r Controller) String() string {
	if r.Deployment == "" {
		return "The running controller is not known."
	}
	name, _, _ := strings.Cut(r.Image, "@")
	return fmt.Sprintf("Deployment %s runs %s (%s).", r.Deployment, lo.Ternary(r.Plumbline, "Plumbline", "the official Karpenter"), name)
}

// FindController goes by a variable that the official chart always sets, since names and labels can be overridden.
func FindController(ctx context.Context, reader client.Reader) Controller {
	var found []Controller
	for _, scope := range [][]client.ListOption{{client.MatchingLabels{"app.kubernetes.io/name": "karpenter"}}, nil} {
		var deployments appsv1.DeploymentList
		if err := reader.List(ctx, &deployments, scope...); err != nil {
			return Controller{whyUnknown: snapshot.ListError("Deployments", err).Error()}
		}
		for _, deployment := range deployments.Items {
			for _, container := range deployment.Spec.Template.Spec.Containers {
				if slices.ContainsFunc(container.Env, func(e corev1.EnvVar) bool { return e.Name == "KARPENTER_SERVICE" }) {
					found = append(found, describeController(deployment.Namespace+"/"+deployment.Name, container))
				}
			}
		}
		if len(found) == 1 {
			return found[0]
		} else if len(found) > 1 {
			break
		}
	}
	return Controller{whyUnknown: fmt.Sprintf("found %d Deployments of Karpenter, and not one", len(found))}
}

func describeController(deployment string, container corev1.Container) Controller {
	running := Controller{Deployment: deployment, Image: container.Image}
	name, _, _ := strings.Cut(container.Image, "@")
	_, tag, _ := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	_, upstream, ours := strings.Cut(tag, version.TagInfix)
	running.Plumbline = ours || strings.Contains(name, "plumbline")
	if !running.Plumbline {
		upstream = tag
	}
	if parsed, err := utilversion.ParseSemantic(upstream); err == nil {
		running.Karpenter = parsed.String()
	} else {
		running.whyUnknown = "its image has no tag that names a version of Karpenter"
	}
	running.BestEffortMinValues = slices.Contains(container.Env, corev1.EnvVar{Name: "MIN_VALUES_POLICY", Value: string(coreoptions.MinValuesPolicyBestEffort)})
	gates, _ := lo.Find(container.Env, func(e corev1.EnvVar) bool { return e.Name == settings.GatesVariable })
	parsed, err := settings.ParseGates(gates.Value)
	running.ZoneIDTopology = running.Plumbline && err == nil && parsed.ZoneIDTopology
	return running
}

// Judge gives the verdict.
func Judge(ctx context.Context, reader client.Reader, running Controller, fleet snapshot.Fleet, subjects []nodetemplate.Subject) *Report {
	report := &Report{Running: running, Verdict: Safe}
	report.Reasons = append(versionMismatch(running), unfinishedEdits(ctx, reader, subjects)...)
	report.Reasons = append(report.Reasons, suppressedTaints(running, fleet)...)
	if len(report.Reasons) > 0 {
		report.Verdict = Unsafe
	}
	if running.Karpenter == "" {
		report.Verdict = lo.Ternary(report.Verdict == Safe, Unknown, Unsafe)
		report.Reasons = append(report.Reasons, fmt.Sprintf("The running version is not known: %s. Make sure that it is %s.", running.whyUnknown, minor(version.Get().Provider)))
	}
	return report
}

func minor(full string) string {
	parsed, err := utilversion.ParseGeneric(full)
	if err != nil {
		return full
	}
	return fmt.Sprintf("v%d.%d", parsed.Major(), parsed.Minor())
}

func versionMismatch(running Controller) []string {
	supported := minor(version.Get().Provider)
	switch {
	case running.Karpenter == "", minor(running.Karpenter) == supported:
		return nil
	case running.Plumbline:
		return []string{fmt.Sprintf("It is built on Karpenter %s, and this plugin on %s. Check with the plugin of the same release.", running.Karpenter, supported)}
	}
	return []string{fmt.Sprintf("Karpenter is %s, and Plumbline is built on %s. Move the official controller and its CRDs to %[2]s first, or nodes may be replaced.", running.Karpenter, supported)}
}

func unfinishedEdits(ctx context.Context, reader client.Reader, subjects []nodetemplate.Subject) []string {
	counts := map[string]int{}
	var daemonSets appsv1.DaemonSetList
	var pods corev1.PodList
	unfinished := lo.Filter(subjects, func(s nodetemplate.Subject, _ int) bool { return nodetemplate.Unfinished(s) })
	if len(unfinished) > 0 {
		// These can only show that a node is to be replaced anyway, so without them the answer errs on the safe side.
		_ = reader.List(ctx, &daemonSets)
		_ = reader.List(ctx, &pods)
	}
	podsByNode := lo.GroupBy(pods.Items, func(pod corev1.Pod) string { return pod.Spec.NodeName })
	for _, s := range unfinished {
		if s.DaemonSets = daemonSets.Items; s.Node != nil {
			s.Pods = podsByNode[s.Node.Name]
		}
		if nodetemplate.Unfinished(s) {
			counts[s.Pool.Name]++
		}
	}
	return lo.Map(slices.Sorted(maps.Keys(counts)), func(pool string, _ int) string {
		return fmt.Sprintf("An in-place edit of NodePool %s has yet to reach %s, which the official controller would replace. Wait, and check again.", pool, text.Count(counts[pool], "node"))
	})
}

func suppressedTaints(running Controller, fleet snapshot.Fleet) []string {
	return lo.FilterMap(fleet.Pools, func(pool *karpv1.NodePool, _ int) (string, bool) {
		class := fleet.ClassOf(pool)
		if class == nil {
			return "", false
		}
		// User data that cannot be read goes through both controllers unchanged.
		taints, _ := nodetemplate.SuppressedTaints(class, pool)
		names := strings.Join(lo.Map(taints, func(t corev1.Taint, _ int) string { return t.ToString() }), ", ")
		if running.Plumbline {
			return fmt.Sprintf("Under the official image, new nodes of NodePool %s would lose the taints %s: the user data of EC2NodeClass %s passes its own --register-with-taints. Add them to that flag first.",
				pool.Name, names, class.Name), len(taints) > 0
		}
		return fmt.Sprintf("New nodes of NodePool %s would gain the taints %s, which --register-with-taints in the user data of EC2NodeClass %s suppresses today. Make sure that its pods tolerate them.",
			pool.Name, names, class.Name), len(taints) > 0
	})
}
