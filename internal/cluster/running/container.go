package running

import (
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/version"
)

// The variables by which the controller and its leader are found.
const (
	serviceVariable        = "KARPENTER_SERVICE"
	portVariable           = "METRICS_PORT"
	noElectionVariable     = "DISABLE_LEADER_ELECTION"
	leaseNameVariable      = "LEADER_ELECTION_NAME"
	leaseNamespaceVariable = "LEADER_ELECTION_NAMESPACE"
)

// containerOf goes by a variable that the official chart always sets, since names and labels can be overridden.
func containerOf(pod corev1.PodSpec) (corev1.Container, bool) {
	return lo.Find(pod.Containers, func(container corev1.Container) bool {
		return slices.ContainsFunc(container.Env, func(e corev1.EnvVar) bool { return e.Name == serviceVariable })
	})
}

func describe(container corev1.Container) Controller {
	c := Controller{Image: container.Image, Variables: map[string]string{}, hasEnvFrom: len(container.EnvFrom) > 0}
	for _, variable := range slices.Concat(container.Env, asVariables(slices.Concat(container.Command, container.Args))) {
		// The kubelet expands $(NAME).
		if variable.ValueFrom != nil || strings.Contains(variable.Value, "$(") {
			delete(c.Variables, variable.Name)
			c.hidden = append(c.hidden, variable.Name)
		} else {
			c.Variables[variable.Name], c.hidden = variable.Value, lo.Without(c.hidden, variable.Name)
		}
	}
	c.gatesHidden = c.hides(settings.GatesVariable)
	name := withoutDigest(container.Image)
	_, tag, _ := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	_, upstream, ours := strings.Cut(tag, version.TagInfix)
	c.Plumbline = ours || strings.Contains(name, "plumbline")
	if !c.Plumbline {
		upstream = tag
	}
	c.imageKnown = c.Plumbline || strings.HasPrefix(name, "public.ecr.aws/karpenter/")
	if parsed, err := utilversion.ParseSemantic(upstream); err == nil {
		c.Karpenter, c.imageKnown = parsed.String(), c.imageKnown || parsed.Major() == 1
	} else {
		c.WhyUnknown = "its image has no tag that names a version of Karpenter"
	}
	c.BestEffortMinValues = c.Variables[minValuesVariable] == string(coreoptions.MinValuesPolicyBestEffort)
	c.ZoneIDTopology = c.Plumbline && c.ConfiguredGates().ZoneIDTopology
	return c
}

// asVariables turns --feature-gates=A into FEATURE_GATES=A: each of Karpenter's flags overrides the variable of its
// name. Karpenter's own parser would stop at a flag of another version.
func asVariables(arguments []string) []corev1.EnvVar {
	var variables []corev1.EnvVar
	for i, argument := range arguments {
		if !strings.HasPrefix(argument, "-") {
			continue
		}
		name, value, joined := strings.Cut(strings.TrimLeft(argument, "-"), "=")
		if !joined {
			value = "true"
			if i+1 < len(arguments) && !strings.HasPrefix(arguments[i+1], "-") {
				value = arguments[i+1]
			}
		}
		variables = append(variables, corev1.EnvVar{Name: strings.ToUpper(strings.ReplaceAll(name, "-", "_")), Value: value})
	}
	return variables
}
