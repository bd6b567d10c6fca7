// Package running finds out which controller a cluster runs, and with which settings.
package running

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/version"
)

// Controller is what Karpenter's Deployment tells. The zero value is a controller of which nothing is known.
type Controller struct {
	Deployment string `json:"deployment,omitempty"`
	Image      string `json:"image,omitempty"`
	Plumbline  bool   `json:"plumbline"`
	// Karpenter is upstream's version, if the image's tag gives it.
	Karpenter string `json:"karpenter,omitempty"`

	// WhyUnknown is set when Karpenter is empty.
	WhyUnknown string `json:"-"`
	// Variables are those of its environment that the Deployment spells out.
	Variables           map[string]string `json:"-"`
	BestEffortMinValues bool              `json:"-"`
	ZoneIDTopology      bool              `json:"-"`

	// imageKnown is set if the image is surely one or the other, and gatesHidden if a ConfigMap or a Secret may set gates.
	imageKnown, gatesHidden bool
}

// As returns the controller with the user's word for which image it is.
func (c Controller) As(plumbline bool) Controller {
	c.Plumbline, c.imageKnown, c.gatesHidden = plumbline, true, false
	c.ZoneIDTopology = plumbline && c.ConfiguredGates().ZoneIDTopology
	return c
}

// ConfiguredGates are the gates that Plumbline has in this Deployment, or would have.
func (c Controller) ConfiguredGates() settings.Gates {
	// With a value that does not parse, Plumbline does not start, and so none of its features acts.
	gates, _ := settings.ParseGates(c.Variables[settings.GatesVariable])
	return gates
}

// PossibleGates has one item if it is known which of Plumbline's features act. The official controller has none on.
// Otherwise it has both extremes.
func (c Controller) PossibleGates() []settings.Gates {
	switch {
	case !c.imageKnown, c.Plumbline && c.gatesHidden:
		return []settings.Gates{{}, c.ConfiguredGates()}
	case c.Plumbline:
		return []settings.Gates{c.ConfiguredGates()}
	}
	return []settings.Gates{{}}
}

func (c Controller) String() string {
	if c.Deployment == "" {
		return "The running controller is not known."
	}
	name, _, _ := strings.Cut(c.Image, "@")
	return fmt.Sprintf("Deployment %s runs %s (%s).", c.Deployment, lo.Ternary(c.Plumbline, "Plumbline", "the official Karpenter"), name)
}

// Find goes by a variable that the official chart always sets, since names and labels can be overridden.
func Find(ctx context.Context, reader client.Reader) Controller {
	var found []Controller
	for _, scope := range [][]client.ListOption{{client.MatchingLabels{"app.kubernetes.io/name": "karpenter"}}, nil} {
		var deployments appsv1.DeploymentList
		if err := reader.List(ctx, &deployments, scope...); err != nil {
			return Controller{WhyUnknown: snapshot.ListError("Deployments", err).Error()}
		}
		for _, deployment := range deployments.Items {
			for _, container := range deployment.Spec.Template.Spec.Containers {
				if slices.ContainsFunc(container.Env, func(e corev1.EnvVar) bool { return e.Name == "KARPENTER_SERVICE" }) {
					found = append(found, describe(deployment.Namespace+"/"+deployment.Name, container))
				}
			}
		}
		if len(found) == 1 {
			return found[0]
		} else if len(found) > 1 {
			break
		}
	}
	return Controller{WhyUnknown: fmt.Sprintf("found %d Deployments of Karpenter, and not one", len(found))}
}

func describe(deployment string, container corev1.Container) Controller {
	c := Controller{Deployment: deployment, Image: container.Image, Variables: map[string]string{}, gatesHidden: len(container.EnvFrom) > 0}
	for _, variable := range container.Env {
		if variable.ValueFrom == nil {
			c.Variables[variable.Name] = variable.Value
		}
		if variable.Name == settings.GatesVariable {
			c.gatesHidden = variable.ValueFrom != nil
		}
	}
	name, _, _ := strings.Cut(container.Image, "@")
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
	c.BestEffortMinValues = c.Variables["MIN_VALUES_POLICY"] == string(coreoptions.MinValuesPolicyBestEffort)
	c.ZoneIDTopology = c.Plumbline && c.ConfiguredGates().ZoneIDTopology
	return c
}
